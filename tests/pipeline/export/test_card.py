"""What a card says of the verdict, and of the answers that a model does not read."""

import json

import spantune
from pipeline.export.preparing import write_export
from pipeline.store.runs import Home
from pipeline.store.study import read_phases
from tests.support.exporting import phase, train


def test_a_model_that_lost_to_its_download_on_test_has_the_verdict(cli, lost_on_test, tiny_reader, tmp_path):
    verdict = spantune.open_run("bert", home=lost_on_test.home).verdict["untrained"]
    assert (verdict["split"], verdict["gain"] < 0, verdict["has_won"]) == ("test", True, False)
    assert cli("export", "bert", "model", "--home", lost_on_test.home)[0] == 0
    card = (tmp_path / "model" / "README.md").read_text()
    assert f"**On test it scored below `{tiny_reader.name}`" in card.partition("## Use")[0]
    assert "**Verdict: no real gain over the downloaded model.** On " in card
    assert "test questions the winner, tuned-0, has" in card
    assert (
        f"against {verdict['untrained_f1']:.2f} for `{tiny_reader.name}` as downloaded: {verdict['gain']:+.2f}" in card
    )
    assert str(tiny_reader.parent) not in card + (tmp_path / "model" / "export.json").read_text()


def test_an_ensemble_counts_the_answers_that_no_member_reads(home, tmp_path):
    rows = [f"{at},The cat {at} sat on a mat. A dog ran far off. Birds sing all day,Which cat sat" for at in range(20)]
    answers = ["cat", "dog", "Birds", "cat"] * 5
    lines = ["title,context,question,answer", *(f"{row},{answer}" for row, answer in zip(rows, answers, strict=True))]
    for name, part in (("train", lines[1:13]), ("dev", lines[13:])):
        (tmp_path / f"{name}.csv").write_text("\n".join([lines[0], *part]))
    phases = {
        "narrow": phase("scratch", examples=8, focus_length=8),
        "wide": phase("scratch", examples=8, focus_length=17),
        "both": phase("ensemble", {"members": ["narrow", "wide"]}),
    }
    train(home, "pair", tmp_path, **phases)
    run = Home(home).find_run("pair")
    write_export(run, read_phases(run)["both"][0], tmp_path / "model")
    members = json.loads((tmp_path / "model" / "export.json").read_text())["inputs"].values()
    assert [each["scores"]["dev"]["answers_out_of_focus"] for each in members] == [4, 2]
    card = (tmp_path / "model" / "README.md").read_text()
    assert "Of 8 answers in dev, the text that it reads misses 2. Alone, its solvers miss 4 and 2." in card
    assert "`narrow-0` of run `pair`: Of 12 training answers, training widens 0 to whole words, misses 6" in card
