"""`benchmarks.results`: tiny rows measured for real, and the manual held to its data file."""

import json
import shlex
from dataclasses import replace
from statistics import mean

import pytest

import spantune
from benchmarks.claims import CLAIMS, Claim, Variant, variants_of
from benchmarks.results.__main__ import PAGE, main, rows_to_measure
from benchmarks.results.figures import Figures
from benchmarks.results.measuring import Bench
from benchmarks.results.rows import ROWS, Row
from benchmarks.results.tables import TABLES, with_tables
from pipeline.cli import build_parser
from pipeline.store.runs import Home
from pipeline.store.study import read_phases
from trainables.stages.bidaf import Bidaf

TINY = ("max_questions=24", "examples=32", "width=8", "vectors=learned")
SOLVER = Row("tiny", "A solver", "train", "bidaf", TINY, paper="60.79")
GATE = Row("gate", "Its classifier", "train", "bidaf-classifier", TINY, solver=SOLVER, paper="61%")
BY_NAME = {row.name: row for row in ROWS}


@pytest.fixture
def page(tmp_path):
    path = tmp_path / "results.md"
    path.write_text("".join(f"Before {name}\n<!-- {name} -->\nold\n<!-- end -->\n" for name in TABLES))
    return path


def run(page, *options, rows=(SOLVER, GATE), claims=()):
    return main(["--page", str(page), "--work", str(page.parent / "work"), *options], rows, claims)


@pytest.fixture
def stored():
    return Figures.open(PAGE.with_suffix(".json"))


@pytest.fixture
def current(stored):
    """As if both tiny rows had just been measured."""
    some = next(iter(stored.rows.values())).model_dump()
    some["metrics"]["accuracy"] = 50
    return Figures(rows={row.name: some | {"recipe": row.recipe, "command": row.name} for row in (SOLVER, GATE)})


def test_the_manual_shows_what_the_data_file_holds(stored):
    text = PAGE.read_text(encoding="utf-8")
    assert stored.rows
    assert with_tables(text, ROWS, CLAIMS, stored) == text, "run `python -m benchmarks.results`"
    assert {(each.questions["train"], each.metrics["questions"]) for each in stored.rows.values()} == {(129_669, 6078)}


@pytest.mark.parametrize("row", ROWS, ids=BY_NAME)
def test_each_row_is_a_command_of_the_product(row):
    options = build_parser().parse_args(shlex.split(row.command_line)[1:])
    assert (options.name or row.search, options.data) == (row.name, "SQUAD")
    assert row.solver is None or ROWS.index(row.solver) < ROWS.index(row)


def test_a_changed_recipe_takes_a_row_and_its_classifier_out_of_the_tables(current, page, monkeypatch):
    def shown(*rows):
        return [row.name for row in rows if row.label in with_tables(page.read_text(), rows, (), current)]

    longer = replace(SOLVER, settings=(*TINY, "examples=64"))
    assert shown(SOLVER, GATE) == ["tiny", "gate"]
    assert shown(longer, replace(GATE, solver=longer)) == []
    monkeypatch.setattr(Bidaf, "version", Bidaf.version + 1)
    assert shown(SOLVER, GATE) == []


def test_a_classifier_whose_solver_is_not_at_hand_has_it_trained_again(current, tmp_path):
    bench = Bench("sample", "", tmp_path)
    assert rows_to_measure([SOLVER, GATE], None, current, bench) == []
    assert rows_to_measure([SOLVER, GATE], ["gate"], current, bench) == [SOLVER, GATE]


@pytest.mark.slow
def test_rows_are_measured_once_and_a_failure_loses_none(page, capsys):
    file, home = page.with_suffix(".json"), page.parent / "work" / "tiny"
    unreadable = replace(GATE, settings=(*TINY, "model=./nowhere"))
    assert run(page, "--data", "sample", rows=(SOLVER, unreadable)) == 1
    assert "gate gave no figures" in capsys.readouterr().err
    first = json.loads(file.read_text())["rows"]
    assert list(first) == ["tiny"]

    assert run(page, "--data", "sample") == 0
    figures, text = Figures.open(file), page.read_text()
    solver = spantune.open_run("tiny", home=home).winner.metrics
    [gate] = (trial.metrics for trial in read_phases(Home(home).find_run("gate"))["classifier"])
    assert json.loads(file.read_text())["rows"]["tiny"] == first["tiny"]
    assert figures.rows["gate"].gain == pytest.approx(gate["f1"] - solver["f1"], abs=1e-3)
    assert figures.rows["tiny"].gigabytes > 0.1
    assert f"| 60.79 | {solver['f1']:.2f} | {solver['f1_unfitted']:.2f} | {solver['em']:.2f} |" in text
    assert f"| 61% (ours: {gate['accuracy']:.0f}%) | {gate['f1']:.2f} |" in text
    assert "old" not in text.split()
    assert text.count("Before ") == len(TABLES)
    assert str(page.parent) not in text + file.read_text()

    earlier = Home(home).find_run("tiny").record.id
    assert run(page, "--data", "sample", "--row", "tiny") == 0
    assert list(Figures.open(file).rows) == ["tiny"]
    assert "Not measured: gate." in capsys.readouterr().out
    assert Home(home).find_run("tiny").record.id != earlier


@pytest.mark.slow
def test_a_claim_is_judged_by_its_variants_seeds(page, many_articles_folder):
    tiny = {"layers": 1, "width": 32, "vocab_size": 300, "examples": 32}
    trained = Variant("Trained", 99, tiny | {"objective": "cloze"}, {"examples": 960, "batch_size": 16})
    untrained = Variant("Untrained", 99, None, {"examples": 1, "learning_rate": 1e-9})
    claims = [Claim("Training helps", trained, untrained), Claim("Training harms", untrained, trained)]
    assert run(page, "--data", str(many_articles_folder), rows=(), claims=claims) == 0

    figures, text = Figures.open(page.with_suffix(".json")), page.read_text()
    better, worse = (figures.claims.variants[each.name]["f1"] for each in (trained, untrained))
    assert len(better) == 3
    assert figures.claims.gains[claims[0].name].gain == pytest.approx(mean(better) - mean(worse), abs=1e-3)
    verdicts = [line.split(" | ")[-1] for line in text.splitlines() if line.startswith("| Training")]
    assert verdicts == ["Holds |", "The opposite holds |"]
    longer = replace(trained, finetune={"examples": 961})
    changed = [replace(claims[0], better=longer), replace(claims[1], than=longer)]
    assert "Training" not in with_tables(text, (), changed, figures)


def test_no_two_variants_share_a_name():
    assert all(each in variants_of(CLAIMS) for claim in CLAIMS for each in (claim.better, claim.than))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda page: page.with_suffix(".json").write_text('{"rows": {"tiny"'), "is damaged"),
        (lambda page: page.write_text(page.read_text().replace("<!-- end -->", "", 1)), "has no `<!-- papers -->`"),
        (lambda page: None, "--vectors must name the GloVe file, for tiny"),
    ],
)
def test_bad_input_is_refused_before_any_training(page, capsys, fault, message):
    fault(page)
    assert run(page, "--data", "sample", rows=[replace(SOLVER, vector_keys=("vectors",))]) == 2
    assert message in capsys.readouterr().err
    assert "Before searches" in page.read_text()
    assert not list(page.parent.glob("work/tiny*"))
