import subprocess
import sys
from itertools import product

import optuna
import pytest

from pipeline.engine.sampler import distribution
from search_spaces.loading import built_in_searches, load_search
from search_spaces.schema import SCALES, Phase, Range
from tests.support.helpers import ROOT
from trainables.core.errors import InputError
from trainables.core.stage import find_stage

MINIMAL = "phases:\n  one:\n    stage: scratch\n"
FINETUNE = "  two:\n    stage: finetune\n    inputs: {encoder: one}\n    space: "
SIZED = [(name, "cpu", hours) for name in ("electra", "albert", "adapt") for hours in (0.25, 0.5, 1, 8)]
BY_HOURS = f"""{MINIMAL}    config: {{layers: 1, width: 64}}
scales:
  cpu:
    from_hours:
      2: {{phases: {{one: {{config: {{layers: 3}}}}}}}}
      0.5: {{max_questions: 9, phases: {{one: {{config: {{layers: 2, width: 128}}}}}}}}
"""


@pytest.mark.parametrize(("name", "scale", "hours"), [*product(built_in_searches(), SCALES, [None]), *SIZED])
def test_1000_draws_are_valid_configs_and_the_default_lies_among_them(name, scale, hours):
    for phase in load_search(name, scale, hours=hours).phases.values():
        sampler, config_type = optuna.samplers.RandomSampler(0), find_stage(phase.stage).config_type
        space = {key: distribution(dimension) for key, dimension in phase.space.items()}
        draws = [{key: sampler.sample_independent(None, None, key, d) for key, d in space.items()} for _ in range(1000)]
        configs = [config_type(**phase.config | draw) for draw in draws]
        for key, dimension in phase.space.items():
            assert len({getattr(config, key) for config in configs}) > 1
            default = phase.config[key]
            assert dimension.low <= default <= dimension.high if isinstance(dimension, Range) else default in dimension


@pytest.mark.parametrize(
    ("scale", "hours", "settings", "expected"),
    [
        ("cpu", None, [], (1, 64, None, None)),
        ("cpu", 0.4, [], (1, 64, None, None)),
        ("cpu", 0.5, [], (2, 128, 9, 0.5)),
        ("cpu", 10, [], (3, 128, 9, 10)),
        ("cpu", 10, ["layers=7", "max_questions=5"], (7, 128, 5, 10)),
        ("gpu", 10, [], (1, 64, None, None)),
    ],
)
def test_hours_choose_the_sizes_that_set_leaves_open(scale, hours, settings, expected):
    search = load_search("mine", scale, settings, BY_HOURS, hours=hours)
    config = search.phases["one"].config
    assert (config["layers"], config["width"], search.max_questions, search.hours) == expected


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("2: {", "2h: {", r"line 8 .*'2h' is not a number of hours"),
        ("0.5:", "0,5:", r"line 9 .*'0,5' is not a number of hours"),
        ("layers: 3", "layers: 0", r"line 8 .*layers is 0"),
        ("2: {phases: {one", "2: {phases: {two", r"line 8 .*unknown phase 'two'"),
    ],
)
def test_a_mistake_in_from_hours_is_named_with_its_line(right, wrong, message):
    with pytest.raises(InputError, match=message):
        load_search("mine", "cpu", text=BY_HOURS.replace(right, wrong), hours=3)


def test_a_listed_search_can_be_copied_and_loaded(cli, tmp_path):
    (tmp_path / "mine.yaml").write_text(cli("list", "electra")[1], encoding="utf-16")
    assert load_search("mine.yaml", "gpu") == load_search("electra", "gpu")
    assert "vocab_size" in cli("list")[1]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_a_search_file_is_read_as_people_save_it(tmp_path, encoding):
    text = f"description: Café\n{MINIMAL}\u00a0   config: {{learning_rate: 1E-4, examples: 1e4, layers: 010}}\n"
    (tmp_path / "s.yaml").write_text(text, encoding, newline="\r\n")
    search = load_search(str(tmp_path / "s.yaml"), "cpu")
    values = [search.phases["one"].config[key] for key in ("learning_rate", "examples", "layers")]
    assert (search.description, values) == ("Café", [1e-4, 10_000, 10])


def test_a_key_left_empty_is_said_to_have_no_value(tmp_path):
    (tmp_path / "s.yaml").write_text(f"{MINIMAL}    config:\n      layers:\n")
    with pytest.raises(InputError, match=r"line 5 .*'layers' has no value"):
        load_search(str(tmp_path / "s.yaml"), "cpu")


def test_set_fixes_a_key_or_searches_it():
    settings = ["learning_rate=1e-4", "pretrain.layers={low: 1, high: 4}", "finetune.trials=2", "mask_rate=[0.1, 1]"]
    pretrain, finetune = load_search("electra", "cpu", settings).phases.values()
    assert pretrain.config["learning_rate"] == finetune.config["learning_rate"] == 1e-4
    assert "learning_rate" not in pretrain.space | finetune.space
    assert distribution(pretrain.space["layers"]) == optuna.distributions.IntDistribution(1, 4)
    assert (pretrain.space["mask_rate"], finetune.trials) == ([0.1, 1.0], 2)


@pytest.mark.parametrize(
    ("search", "setting", "members", "expected"),
    [
        ("ensemble", "vectors=v.txt", None, {"bidaf", "bidaf-classifier"}),
        ("ensemble", "transformer.vectors=v.txt", None, {"transformer"}),
        ("ensemble", "vectors=v.txt", "transformer, run:other", {"transformer"}),
        ("ensemble", "model=me/mine", "transformer, bidaf, albert, albert-classifier", {"albert"}),
        ("ensemble", "optimizer=muon", "transformer, run:other", {"transformer"}),
        ("ensemble", "word_dropout=0.25", None, {"transformer", "bidaf", "bidaf-classifier"}),
        ("transformer", "vectors=v.txt", None, {"scratch"}),
        ("adapt", "model=me/mine", None, {"untrained", "adapt"}),
    ],
)
def test_a_key_reaches_the_phases_that_it_is_meant_for(search, setting, members, expected):
    phases = load_search(search, "cpu", [setting, *([f"members=[{members}]"] if members else [])]).phases
    key, value = setting.split("=")
    assert {name for name, each in phases.items() if str(each.config.get(key.split(".")[-1])) == value} == expected


def test_a_run_whose_transformer_began_on_the_vectors_goes_on_with_its_command():
    begun = load_search("ensemble", "cpu", ["vectors=v.txt", "transformer.vectors=v.txt"])
    assert load_search("ensemble", "cpu", ["vectors=v.txt"], None, begun.model_dump(mode="json")["phases"]) == begun


def test_more_trials_make_no_copies_of_a_phase_with_nothing_to_vary():
    assert [phase.trials for phase in load_search("ensemble", "cpu", ["trials=40"]).phases.values()] == [1, 1, 1, 40]


def test_whole_number_bounds_of_a_float_setting_give_floats():
    space = load_search("electra", "cpu", ["temperature={low: 1, high: 3}"]).phases["pretrain"].space
    assert distribution(space["temperature"]) == optuna.distributions.FloatDistribution(1, 3)


def test_rungs_grow_by_the_reduction_and_stop_short_of_the_end():
    assert Phase(stage="scratch", first_rung=0.1).rungs(1000) == (100, 300)
    assert Phase(stage="scratch", first_rung=None).rungs(1000) == ()


@pytest.mark.parametrize(
    ("arguments", "file", "expected"),
    [
        (["electro"], None, "unknown search 'electro'. Did you mean 'electra'?"),
        (["gone.yaml"], None, "gone.yaml: no such search file"),
        (["electra", "--set", "lerning_rate=1"], None, "Did you mean 'learning_rate'?"),
        (["electra", "--set", "pretrian.layers=1"], None, "Did you mean 'pretrain'?"),
        (["electra", "--set", "layers"], None, "KEY=VALUE"),
        (["electra", "--set", "layers=many"], None, "--set layers=many: layers is 'many'"),
        (["electra", "--set", "vocab_size=10"], None, "greater than or equal to 260"),
        (["electra", "--set", "width=100"], None, "multiple of head_width"),
        (["electra", "--set", "stride=999"], None, "would skip text"),
        (["electra", "--set", "warmup=0.5"], None, "during their warmup"),
        (["electra", "--set", "mask_rate={low: 0.5, high: 0.1}"], None, "upside down"),
        (["electra", "--set", "examples=[1, 2]"], None, "the same for every trial"),
        (["electra", "--set", "positions=learned", "--set", "crop_length=128"], None, "Set crop_length to null"),
        (["electra", "--scale", "paper", "--set", "finetune.window_length=600"], None, "max_positions"),
        (["electra", "--set", "convolution_width={low: 1, high: 7}"], None, "some trials would be invalid"),
        (["electra", "--set", "pretrain.crop_length=[80, 384]"], None, "the same for every trial"),
        (["electra", "--set", "layers=!!bool x"], None, "write a value"),
        (["electra", "--data", ""], None, "no such file or folder"),
        (["electra", "--data", "~nobody-at-all/a"], None, "no such file or folder"),
        (["electra", "--trials", "0"], None, "--trials"),
        (["electra", "--name", "../up"], None, "cannot name a run"),
        (["electra", "--data", "gone"], None, "'gone': no such file or folder"),
        (["electra", "--data", "s.yaml"], "{", "line 1, column 2: not valid JSON"),
        (["electra", "--home", "s.yaml/home"], "", "is not a folder"),
        (["ensemble", "--set", "weights=[1, 2]"], None, "weights lists 2 values for 3 members"),
        (["ensemble", "--set", "frozen_layers=1"], None, "only phases that this search skips"),
        (["ensemble", "--set", "optimizer=muon"], None, "--set optimizer=muon, in phase bidaf: optimizer is"),
        (["ensemble", "--set", "members=[ensemble, x]", "--set", "width=64"], None, "no earlier phase is named"),
        (["bidaf", "--set", "optimizer=muon"], None, "should be 'adamw', 'adam' or 'adadelta'"),
        (["bidaf", "--set", "dropout=[[0, 1]]"], None, "one plain value"),
        (["s.yaml"], MINIMAL.replace("scratch", "tests.support.toy_stage:Untyped"), "a subclass of StageConfig"),
        (["transformer", "--set", "width=[64, 96]", "--set", "head_width=[32, 64]"], None, "trials would be invalid"),
        (["s.yaml"], "", "needs 'phases'"),
        (["s.yaml"], "phases: [\n", "s.yaml, line 2: not valid YAML"),
        (["s.yaml"], "Phase: {}", "line 1 (Phase): unknown key 'Phase'. Did you mean 'phases'?"),
        (["s.yaml"], MINIMAL + "scale: {}", "Did you mean 'scales'?"),
        (["s.yaml"], MINIMAL + FINETUNE.replace("encoder", "encodr"), "Did you mean 'encoder'?"),
        (["s.yaml"], MINIMAL + "\ttrials: 3", "Indent with spaces"),
        (["s.yaml"], "phases: [a]", "line 1 (phases): must be a mapping"),
        (["s.yaml"], MINIMAL + "    trails: 3", "line 4 (phases.one.trails): unknown key 'trails'. Did you"),
        (["s.yaml"], MINIMAL + "    stage: pretrain", "line 4: 'stage' is given twice"),
        (["s.yaml"], MINIMAL + "    config:\n      layer: 2", "line 5 (phases.one.config.layer)"),
        (["s.yaml"], MINIMAL + "    space:\n      dropout: {low: 0.3, high: 0.1}", "line 5 (phases.one.space.dropout)"),
        (["s.yaml"], MINIMAL + "    space:\n      dropout: {low: 0, high: 0.1, log: true}", "must be above 0"),
        (["s.yaml"], MINIMAL + "    space:\n      dropout: 0.1", "list of choices or a range"),
        (["s.yaml"], MINIMAL + "scales: {cpu: {phases: {one: {trials: 0}}}}", "(scales.cpu.phases.one.trials)"),
        (["s.yaml"], MINIMAL.replace("scratch", "finetune"), "takes `inputs: {encoder: PHASE}`"),
        (["s.yaml"], MINIMAL.replace("scratch", "my.module:Stage"), "cannot be imported"),
        (["s.yaml"], MINIMAL.replace("scratch", "json:JSONDecoder"), "is not a stage"),
    ],
)  # fmt: skip
def test_bad_input_gets_one_message_and_leaves_nothing(cli, tmp_path, arguments, file, expected):
    if file is not None:
        (tmp_path / "s.yaml").write_text(file)
    before = set(tmp_path.iterdir())
    status, out, err = cli("search", "--data", "sample", "--scale", "cpu", *arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert expected in err
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize("arguments", [["--help"], ["electra", "--scale", "cpu", "--data", "gone"], ["electro"]])
def test_help_and_input_errors_import_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "pipeline.search", *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, cwd=ROOT).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "pipeline.cli" in imported
    assert not imported & {"torch", "ray", "optuna", "mlflow"}
