"""The yardstick's rival: which lengths are trained, and which of them the search is held to."""

from benchmarks.supervisor import Usage
from benchmarks.yardstick import Contest, Result, gain
from search_spaces.loading import load_search


def result(examples=1, dev_f1=0.0, f1=0.0):
    return Result("name", "winner", examples, dev_f1, f1, Usage(0, 1.0, 1.0))


def test_the_rival_grows_until_the_time_limits_it(monkeypatch, tmp_path):
    passes = []

    def measure(_contest, _name, command, _seed, changes):
        settings = [change.removeprefix("--set=") for change in changes]
        passes.append(list(load_search(command[1], "cpu", settings).phases.values())[-1].config["max_epochs"])
        return result(examples=min(300, 100 * passes[-1]))

    monkeypatch.setattr(Contest, "_measure", measure)
    for search in ("adapt", "electra"):
        Contest(search, "data", 1, [], None, tmp_path).trained(0, [1, 2, 4, 8])
    assert passes == [1, 2, 4] * 2


def test_dev_chooses_the_rival():
    assert gain(result(f1=50), [result(dev_f1=40, f1=49), result(dev_f1=41, f1=47)]) == 3
