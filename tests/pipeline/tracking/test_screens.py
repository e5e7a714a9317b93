"""What a newcomer reads in `spantune ui`: the winners of all runs, a run's trials, and their curves."""

import signal
from dataclasses import replace

import pytest
from selenium.webdriver.common.by import By

from pipeline.execution.executor import run_in_process
from pipeline.execution.launch import carry_out
from pipeline.store.runs import Home
from pipeline.store.study import read_phases
from pipeline.store.trials import Entry
from pipeline.tracking.descriptions import as_prose
from pipeline.tracking.mirror import catch_up
from pipeline.tracking.points import points_of
from pipeline.tracking.view import NOTE_TAG
from pipeline.tracking.winners import render_winners
from tests.support.browser import chromium
from tests.support.helpers import finish, mlflow_runs, start, unused_port, wait_until
from tests.support.report_runs import Page, trials_of
from trainables.core.reports import Report

WIDTH = 1366


def curves(*reports, **phase):
    [trial] = trials_of([({}, 0, "complete")])
    trial = replace(trial, phase=replace(trial.phase, **phase), entries=tuple(Entry(0.0, each) for each in reports))
    found = {}
    for point in points_of(trial):
        found.setdefault(point.key, []).append(point.value)
    return {name: values for name, values in found.items() if "questions" not in name}


def test_scores_on_different_questions_never_share_a_name():
    rung = Report("rung", 25, {"f1": 70, "questions": 1000, "train_loss": 3})
    end = Report("complete", 100, {"f1": 60, "questions": 6000, "train_loss": 2})
    assert curves(rung) == {"rung_f1": [70], "train_loss": [3]}
    always = {"f1": [60], "rung_f1": [70], "train_loss": [3, 2]}
    assert curves(rung, end) == always | {"dev_f1": [60]}
    assert curves(rung, end, study="average-of-0") == always | {"cv_f1": [60]}
    assert curves(rung, end, study="fold-of-0-4") == curves(rung, end, study="refit-of-0") == always
    of_probe = {"f1": [60], "probe_f1": [60], "probe_rung_f1": [70], "train_loss": [3, 2]}
    assert curves(rung, end, stage="pretrain") == of_probe
    assert curves(rung, replace(end, metrics=end.metrics | {"questions": 1000}))["rung_f1"] == [70, 60]


def test_winners_stand_together_only_where_their_scores_are_on_the_same_questions(plan_of, home):
    def finished(name, quality, *options):
        return carry_out(plan_of(1, "--name", name, *options, one={"config": {"quality": quality}}), run_in_process)

    cut = finished("cut", 0.9, "--set", "max_questions=8")
    cut.record.data_label = "/home/ada/<b>mine.csv"
    cut.save()
    better, _, tested = finished("better", 0.75), finished("worse", 0.25), finished("tested", 0.5)
    tested.record.test_scores = {read_phases(tested)["one"][0].key: {"f1": 41.0, "em": 31.0, "avna": 51.0}}
    tested.save()
    (home / "runs/broken").mkdir()
    (home / "runs/broken/run.json").write_text("{")

    html = render_winners(Home(home), {better.record.id: "7"})
    on_test, on_dev, on_other_data, without = map(Page, html.split("<section>")[1:])
    assert on_test.text.startswith("the bundled SAMPLE (model-written, not SQuAD): scores on test")
    assert "tested one-0 41.00 31.00 51.00 Only the default settings were tried" in on_test.text
    assert ("scores on dev" in on_dev.text, [row[0] for row in on_dev.rows[1:]]) == (True, ["60.75", "60.25"])
    assert [value for name, value in on_dev.attributes if name == "href"] == [
        "./#/experiments/7/runs?workflowType=machine_learning",
        "report?run=better",
        "report?run=worse",
    ]
    assert on_other_data.text.startswith("<b>mine.csv, at most 8 questions a split: scores on dev")
    assert "broken Cannot be read" in without.text


def test_what_an_earlier_release_wrote_gets_the_new_names_and_keeps_the_users_notes(plan_of, home):
    run = carry_out(plan_of(8), run_in_process, logs_results=True)
    client, runs = mlflow_runs(home)
    experiment, pruned = runs[0].info.experiment_id, next(each for each in runs if each.data.tags["state"] == "pruned")
    assert ("f1" in pruned.data.metrics, "did not crash" in pruned.data.tags[NOTE_TAG]) == (False, True)
    with client._tracking_client.store.engine.begin() as database:
        database.exec_driver_sql("DELETE FROM latest_metrics WHERE key LIKE 'dev%' OR key LIKE 'rung%'")
        database.exec_driver_sql("DELETE FROM metrics WHERE key LIKE 'dev%' OR key LIKE 'rung%'")
    client.set_tag(pruned.info.run_id, NOTE_TAG, "Mine.")
    client.set_experiment_tag(experiment, NOTE_TAG, "Ours.")
    catch_up(run)
    assert client.get_experiment(experiment).tags[NOTE_TAG] == "Ours."
    assert {each.info.run_id: each.data.metrics for each in mlflow_runs(home)[1]} == {
        each.info.run_id: each.data.metrics for each in runs
    }
    assert client.get_run(pruned.info.run_id).data.tags[NOTE_TAG] == "Mine."


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("hf:owner/my_data-2.0 (new)", "hf:owner/my_data-2.0 (new)"),
        ("![x](//h) <img> _a_ :+1:", "&#33;&#91;x&#93;(//h) &#60;img&#62; &#95;a&#95; &#58;+1&#58;"),
    ],
)
def test_a_description_shows_a_plain_name_as_it_is_and_no_markup_of_the_users(text, shown):
    assert as_prose(text) == shown


ROWS = """return [...document.querySelectorAll(".ag-center-cols-container .ag-row[data-state]")].map(row => {
  const cell = name => row.querySelector(`[col-id*="${name}"]`);
  const icon = document.querySelector(`[row-id="${row.getAttribute("row-id")}"] [col-id="runDateAndNestInfo"] svg`);
  return [row.dataset.state, cell("dev_f1`").textContent, getComputedStyle(icon).visibility,
          cell("state").getBoundingClientRect().right];
})"""


@pytest.mark.slow
def test_a_browser_gets_from_the_winners_to_the_trials_the_charts_and_the_report_and_back(plan_of, home):
    def click(text):
        wait_until(lambda: browser.find_elements(By.PARTIAL_LINK_TEXT, text), seconds=120)[0].click()

    def shown(selector):
        return wait_until(lambda: [x.text for x in browser.find_elements(By.CSS_SELECTOR, selector) if x.text], 120)

    space = {"quality": {"low": 0, "high": 1}, "fate": ["fine", "raise"]}
    trials = read_phases(carry_out(plan_of(10, one={"space": space}), run_in_process))["one"]
    best = f"{trials[0].metrics['f1']:.2f}"
    server = start("ui", "--home", home, "--port", unused_port())
    try:
        with chromium(width=WIDTH, height=900, mobile=False, touch=False) as browser:
            browser.get(address := server.stdout.readline().strip())
            assert shown("td.f1") == [best]
            click("Trials")
            for arrive in (lambda: None, browser.refresh):
                arrive()
                rows = wait_until(lambda: browser.execute_script(ROWS), seconds=120)
                looks = {state: (score, icon) for state, score, icon, _ in rows}
                assert [looks[state] for state in ("winner", "pruned", "failed")] == [
                    (best, "visible"),
                    ("-", "hidden"),
                    ("-", "visible"),
                ]
                assert max(right for *_, right in rows) < WIDTH
            browser.get(f"{browser.current_url}&compareRunsMode=CHART")
            assert shown('[data-testid="experiment-view-compare-runs-card"] h4')[0] == "dev_f1"
            loaded = browser.execute_script("return performance.getEntriesByType('resource').map(each => each.name)")
            assert {name.startswith(address.removesuffix("winners")) for name in loaded} == {True}
            click("This run's report")
            wait_until(lambda: f"The winner: {trials[0].name}" in Page(browser.page_source).text, seconds=120)
            click("The winners of all runs")
            assert (shown("td.f1"), browser.current_url) == ([best], address)
    finally:
        server.send_signal(signal.SIGTERM)
        finish(server, status=143)
