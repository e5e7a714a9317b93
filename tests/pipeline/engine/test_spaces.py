"""Conditions, steps, samplers, metrics and exhausted spaces, and the file that `best` prints."""

import optuna
import pytest
import yaml

from pipeline.engine.best_settings import best_search_file
from pipeline.engine.opening import PhaseOpener
from pipeline.engine.sampler import Sampler
from pipeline.execution.executor import run_in_process
from pipeline.execution.launch import carry_out
from pipeline.plan.planning import make_plan
from pipeline.plan.request import SearchRequest
from pipeline.store.study import read_phases
from pipeline.store.trials import PhaseInfo, best_complete
from search_spaces.loading import load_search
from search_spaces.schema import Range, conditions_of
from tests.support.toy_stage import CLIMBER, write_search
from trainables.core.errors import InputError
from trainables.core.reports import Report, ranking_score
from trainables.core.stage import find_stage


def searched(plan):
    run_in_process(phase := PhaseOpener(plan, optuna.storages.InMemoryStorage()).open_searched("one", {}))
    return list(phase.study.trials.values())


def test_a_finite_space_ends_after_each_used_point_and_says_why(plan_of, capsys):
    space = {"optimizer": ["adam", "sgd"], "momentum": {"low": 0.1, "high": 0.3, "step": 0.1}}
    one = CLIMBER | {"space": space, "conditions": {"momentum": {"optimizer": "sgd"}}, "sampler": "grid"}
    points = sorted(tuple(trial.params.values()) for trial in searched(plan_of(10, one=one)))
    assert points == [("adam",), ("sgd", 0.1), ("sgd", 0.2), ("sgd", 0.3)]
    assert "holds only 4 different trials" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("settings", "never"),
    [
        (["objective=replaced_tokens"], "all_tokens_weight"),
        (["positions=learned", "rotary_base={low: 100, high: 1000}"], "rotary_base"),
    ],
)
def test_a_setting_without_effect_is_not_drawn(settings, never):
    phase = load_search("electra", "cpu", settings).phases["pretrain"]
    sampler = Sampler("tpe", phase.space, 0, phase.config, conditions_of(find_stage("pretrain").config_type, {}))
    assert never not in sampler.space
    points = []
    for number in range(12):
        points.append(point := sampler.propose(number, points, [], points, 12))
        objective = (phase.config | point)["objective"]
        assert ("detection_weight" in point) == (objective == "replaced_tokens")
        assert ("all_tokens_weight" in point) == (objective == "all_tokens")


@pytest.mark.parametrize(("name", "learns"), [("tpe", True), ("gp", True), ("random", False)])
def test_a_sampler_by_name(name, learns):
    sampler = Sampler(name, {"x": Range(low=0.0, high=1.0), "size": Range(low=8, high=32, step=8)}, 0)
    best_first = [{"x": 1 - n / 15, "size": 8 * (1 + n % 4)} for n in range(16)]
    points = [sampler.propose(number, best_first, [], best_first, 20) for number in range(16, 22)]
    assert {point["size"] for point in points} <= {8, 16, 24, 32}
    assert (min(point["x"] for point in points) > 0.6) == learns


def test_a_metric_with_a_slash_ranks_and_promotes_in_either_direction(plan_of):
    for metric, choose in [("val/loss:min", min), ("val/loss", max)]:
        trials = searched(plan_of(9, "--name", choose.__name__, "--set", f"metric={metric}", one=CLIMBER))
        assert best_complete(trials).params["quality"] == choose(trial.params["quality"] for trial in trials)


def test_a_trial_without_the_metric_fails_and_names_those_it_has(plan_of):
    (trial,) = searched(plan_of(1, one=CLIMBER | {"metric": "bleu"}))
    assert trial.state == "failed"
    assert "no metric 'bleu'" in trial.error
    assert "val/loss" in trial.error


def test_rungs_do_not_go_by_a_metric_that_rewards_giving_up():
    info = PhaseInfo("one", "one", "scratch", "em", {}, [], {})
    assert (info.rung_score({"em": 52, "f1_area": 30}), info.final_score({"em": 52, "f1_area": 30})) == (30, 52)


def test_a_given_threshold_that_only_abstains_ranks_last():
    abstains, works, too_eager = ({"f1": f1, "f1_area": 74.75, "abstain_f1": 50} for f1 in (50, 60, 45))
    assert ranking_score(abstains, "f1") < ranking_score(too_eager, "f1") < ranking_score(works, "f1")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("sampler=grid", "a grid needs a finite set of values for learning_rate"),
        ("sampler=cmaes", "'tpe', 'random', 'grid' or 'gp'"),
        ("metric=exact", "unknown metric 'exact'"),
        ("trials=many", "trials is 'many'"),
        ("layers={low: 1, high: 4, step: 2}", "miss high 4"),
        ("layers={low: 1, high: 4, step: 1.5}", "layers is a whole number"),
        ("learning_rate={low: 1, high: 4, step: 1, log: true}", "log or step"),
        ("conditions={hold: {schedule: linaer}}", "schedule is 'linaer'"),
        ("conditions={hold: {shedule: linear}}", "Did you mean 'schedule'"),
    ],
)
def test_a_mistake_in_a_space_is_named(setting, message):
    with pytest.raises(InputError, match=message):
        load_search("transformer", "cpu", [setting])


def test_auto_trials_choose_the_rungs_unless_they_are_set():
    def rungs(*settings):
        return load_search("electra", "cpu", settings).phases["finetune"].first_rung

    assert [rungs(), rungs("trials=auto"), rungs("trials=auto", "first_rung=0.5")] == [0.08, "auto", 0.5]


def test_windows_are_checked_against_an_encoder_two_phases_back(tmp_path):
    phases = {
        "a": {"stage": "scratch", "config": {"positions": "learned", "max_positions": 384}},
        "b": {"stage": "finetune", "inputs": {"encoder": "a"}},
        "c": {"stage": "finetune", "inputs": {"encoder": "b"}, "config": {"window_length": 512}},
    }
    file = write_search(tmp_path / "chain.yaml", **{name: phase | {"space": {}} for name, phase in phases.items()})
    with pytest.raises(InputError, match="above max_positions 384"):
        load_search(str(file), "cpu")


def test_best_prints_a_file_that_trains_the_winner_again(plan_of, cli, tmp_path):
    run = carry_out(plan_of(4), run_in_process)
    status, text, err = cli("best", run.name)
    assert status == 0, err
    (tmp_path / "best.yaml").write_text(text)
    status, _, err = cli("train", "best.yaml", "--data", "sample")
    assert status == 0, err
    (again,) = read_phases(run.home.find_run("best"))["one"]
    assert again.config == best_complete(read_phases(run)["one"]).config
    assert "holds no built-in search" in cli("best", run.name, "--scale", "gpu")[2]


def test_best_carries_the_winner_and_the_users_settings_to_a_larger_scale(home):
    def report_at_once(phase):
        while phase.waiting:
            number, job = phase.next_job()
            job.trial.folder.model.mkdir(parents=True)
            phase.record(
                number, Report("complete", phase.stops[-1], {"f1": 60 + number, "f1_area": 1, "abstain_f1": 0})
            )

    request = SearchRequest("transformer", data="sample", home=home, scale="smoke", settings=("weight_decay=0.3",))
    plan = make_plan(request)
    plan.run.record.studies["scratch"] = "scratch"
    plan.run.save()
    storage = optuna.storages.RDBStorage(f"sqlite:///{plan.run.study_file}")
    report_at_once(phase := PhaseOpener(plan, storage).open_searched("scratch", {}))
    text = best_search_file(plan.run, "gpu")
    small, large = (load_search("transformer", scale).phases["scratch"] for scale in ("smoke", "gpu"))
    config = load_search("best", "cpu", text=text).phases["scratch"].config
    assert "max_questions" not in yaml.safe_load(text)
    assert (config["width"], config["weight_decay"]) == (large.config["width"], 0.3)
    place = small.space["learning_rate"].place_of(phase.study.trials[2].params["learning_rate"])
    assert large.space["learning_rate"].place_of(config["learning_rate"]) == pytest.approx(place)
