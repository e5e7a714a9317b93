"""Where conditions, metrics, `--trials auto` and `best` meet."""

from dataclasses import replace

import pytest
import yaml

from pipeline.engine.best_settings import best_search_file
from pipeline.engine.driver import drive
from pipeline.engine.opening import PhaseOpener
from pipeline.execution.executor import run_in_process
from pipeline.plan.parents import best_of
from pipeline.plan.planning import make_plan, store_run
from pipeline.plan.request import SearchRequest
from pipeline.plan.resources import Resources
from pipeline.store.study import open_storage, read_phases
from pipeline.views.winner import gain_over_default
from search_spaces.loading import load_search
from tests.support.toy_stage import CLIMBER
from trainables.core.errors import InputError
from trainables.core.reports import Report, Throughput


def driven(plan):
    plan = store_run(plan)
    drive(plan, run_in_process, lambda work: work(), lambda event: None)
    return plan.run


def run_without_training(home, search, *settings):
    """A run of one phase at the `cpu` scale, whose last trial wins."""
    plan = make_plan(SearchRequest(search, data="sample", home=home, scale="cpu", trials=2, settings=settings))
    (name,) = plan.search.phases
    plan.run.save()
    phase = PhaseOpener(plan, open_storage(plan.run)).open_searched(name, {})
    plan.run.record.studies[name] = name
    while phase.waiting:
        number, job = phase.next_job()
        job.trial.folder.model.mkdir(parents=True)
        phase.record(number, Report("complete", phase.stops[-1], {"f1": 60 + number, "f1_area": 1, "abstain_f1": 0}))
    return plan.run, phase.study.trials[1]


def test_a_condition_on_an_ensembles_weights_holds_for_each_member(home):
    settings = ("members=[transformer, bidaf]", "ensemble.conditions={weights: {rule: weighted}}", "trials=8")
    plan = make_plan(SearchRequest("ensemble", data="sample", home=home, scale="smoke", settings=settings))
    plan.run.save()
    storage, searched = open_storage(plan.run), {}
    for name in plan.search.phases:
        phase = PhaseOpener(plan, storage).open_searched(name, searched)
        while phase.waiting:
            number, job = phase.next_job()
            job.trial.folder.model.mkdir(parents=True)
            phase.record(number, Report("complete", phase.stops[-1], {"f1": 60, "f1_area": 1, "abstain_f1": 0}))
        searched[name] = list(phase.study.trials.values())
    drawn = {(trial.params["rule"], *sorted(trial.params)) for trial in searched["ensemble"]}
    assert drawn == {("gated", "rule"), ("weighted", "rule", "weights_1", "weights_2")}


def test_a_condition_may_rule_out_the_combinations_that_are_invalid():
    space = ["width=[48, 64]", "head_width=16", "head_width=[16, 32]"]
    with pytest.raises(InputError, match="some trials would be invalid"):
        load_search("transformer", "cpu", space)
    assert load_search("transformer", "cpu", [*space, "conditions={head_width: {width: 64}}"])


@pytest.mark.parametrize(("search", "metric"), [("electra", "dev_loss"), ("ensemble", "train_loss:min")])
def test_a_metric_that_the_stage_never_reports_is_refused_before_training(search, metric):
    with pytest.raises(InputError, match=r"reports no .*PHASE\.metric"):
        load_search(search, "cpu", [f"metric={metric}"])


@pytest.mark.parametrize(
    ("search", "phase", "metric", "ranking"),
    [
        ("electra", "pretrain", "dev_loss", ("dev_loss", True)),
        ("electra", "finetune", "latency_ms", ("latency_ms", True)),
        ("electra", "finetune", "latency_ms:max", ("latency_ms", False)),
        ("bidaf-classifier", "classifier", "accuracy", ("accuracy", False)),
    ],
)
def test_losses_and_costs_are_minimised_unless_told_otherwise(search, phase, metric, ranking):
    assert load_search(search, "cpu", [f"{phase}.metric={metric}"]).phases[phase].ranking("f1") == ranking


def test_the_gain_over_trial_0_names_the_metric_that_ranks(plan_of):
    run = driven(plan_of(4, "--metric=val/loss:min", one=CLIMBER | {"space": {"quality": [0.5, 0.25]}}))
    assert gain_over_default(read_phases(run)["one"]).startswith("-0.25 val/loss, -0.25 F1")


def test_auto_trials_with_nothing_to_vary_run_one(plan_of, capsys):
    unused = {"space": {"momentum": {"low": 0.1, "high": 0.9}}, "conditions": {"momentum": {"optimizer": "sgd"}}}
    for name, one in {"empty": {"space": {}}, "unused": unused}.items():
        run = driven(plan_of("auto", "--hours=1", "--name", name, one=CLIMBER | one))
        assert [trial.state for trial in read_phases(run)["one"]] == ["complete"]
    assert "holds only 1 different trial," in capsys.readouterr().err


@pytest.mark.parametrize("trials", ["auto", 1])
def test_a_phase_that_hours_ended_says_what_extends_it(plan_of, capsys, trials):
    run = driven(plan_of(3, one=CLIMBER))
    run.record.out_of_time["one"] = 3
    run.save()
    assert len(read_phases(driven(plan_of(trials, "--hours=1", one=CLIMBER)))["one"]) == 3
    assert "A --trials above 3 extends it" in capsys.readouterr().err


def test_a_later_phase_gets_the_throughput_that_its_input_reported_or_that_a_release_stored(plan_of):
    run = driven(plan_of(1))
    (trial,) = read_phases(run)["one"]
    assert best_of(run, [trial], 1)[0].throughput is None
    (run.trial_folder("one", 0).path / "speed.json").write_text('{"format": 1, "tokens_per_second": 30, "threads": 2}')
    assert best_of(run, [trial], 1)[0].throughput == Throughput(30, 2)
    plan = plan_of(1, "--name=new")
    plan.run.save()
    phase = PhaseOpener(plan, open_storage(plan.run)).open_searched("one", {})
    plan.run.record.studies["one"] = "one"
    number, job = phase.next_job()
    phase.record(number, replace(list(job.run())[-1], throughput=Throughput(70, None)))
    assert best_of(plan.run, read_phases(plan.run)["one"], 1)[0].throughput == Throughput(70, None)


def test_best_keeps_the_value_of_a_setting_that_a_condition_held_still(plan_of):
    one = CLIMBER | {
        "config": {"momentum": 0.7},
        "space": {"optimizer": ["adam", "sgd"], "momentum": [0.1, 0.2]},
        "conditions": {"momentum": {"optimizer": "sgd"}},
    }
    written = yaml.safe_load(best_search_file(driven(plan_of(1, one=one))))
    assert written["phases"]["one"]["config"] == {"optimizer": "adam", "momentum": 0.7}


def test_best_loads_for_a_finetune_that_started_from_named_weights(home, monkeypatch):
    monkeypatch.setattr(Resources, "fetch", lambda self, search: search)
    monkeypatch.setattr("pipeline.plan.planning.check_for_leaks", lambda *_: None)
    run, _ = run_without_training(home, "electra", "finetune.model=run:earlier")
    assert load_search("best", "cpu", text=best_search_file(run)).phases["finetune"].config["model"] == "run:earlier"


def test_best_at_another_scale_keeps_what_the_user_searched_and_takes_that_scales_vectors(home, monkeypatch):
    monkeypatch.setattr(Resources, "_fetch_or_do_without", lambda self, value, fetch: "learned")
    run, best = run_without_training(home, "bidaf", "weight_decay={low: 0.2, high: 0.3}")
    config = load_search("best", "cpu", text=best_search_file(run, "gpu")).phases["bidaf"].config
    assert (config["weight_decay"], config["vectors"]) == (best.params["weight_decay"], "glove.840B.300d or learned")
