"""The descriptions that MLflow shows of a run, a trial and a model.

MLflow shows a description as Markdown on its own page and as plain text in lists, so each begins with plain sentences.
"""

import re
from collections.abc import Mapping, Sequence

from pipeline.export.facts import without_path
from pipeline.formatting import settings, visible, without_passwords
from pipeline.store.runs import Run
from pipeline.store.trials import TrialRecord
from pipeline.store.winner import Winner
from pipeline.tracking.view import as_key, leaderboard_page, report_page, settings_with_effect
from pipeline.views.winner import headline_scores, winner_note
from trainables.datasets.dataset import ALL_LABELS

LONGEST_DESCRIPTION = 4500
"""MLflow's tables hold 5,000 characters, and a registered model's description adds a line to a version's."""
PRUNED_NOTE = (
    "Pruned: the search stopped this trial early, to give its time to better ones. It did not crash, although MLflow "
    "calls it killed. Any scores are those at a rung, which cannot be set against a complete trial's final ones."
)
LEGEND = (
    "Scores are in percent: f1 is the overlap with an accepted answer, em the exact matches, and avna the right "
    "decisions on whether to answer at all. Those that begin with dev are on all of dev, with test on test, with cv "
    "cross-validated on train and dev, and with rung on the part of dev that decides pruning. Those with probe are "
    "of a short finetune, by which pretraining is judged."
)
BEFORE_WINNER = ". The present one is "
ACTIVE_IN_MARKDOWN = re.compile(r"[!#$&*<>@\[\\\]`|~]|(?<!^hf):|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.")


def as_prose(text: str) -> str:
    """Returns a user's text with a character reference for each sign that Markdown would act on."""
    return ACTIVE_IN_MARKDOWN.sub(lambda sign: f"&#{ord(sign[0])};", visible(without_passwords(text)))


def describe_run(run: Run) -> str:
    """Returns the first sentence of the experiment's description."""
    return f"A Spantune run at the {run.record.definition.scale} scale, on {_data_of(run)}."


def describe_results(run: Run, winner: Winner, experiment_id: str, search_run_id: str | None) -> str:
    """Returns the description of a finished run's experiment. `search_run_id` is None if MLflow lacks the report."""
    report = f" [Read the report]({report_page(experiment_id, search_run_id)})." if search_run_id else ""
    return (
        f"The winner is {as_prose(winner.name)}, with {_score_of(run, winner)}.{report} {describe_run(run)}\n\n"
        f"{LEGEND} [Open the leaderboard]({leaderboard_page(experiment_id)})."
    )


def describe_version(run: Run, winner: Winner, sources: Sequence[TrialRecord]) -> str:
    """Returns the description of a registered winner, with the settings of the trials that it came from."""
    note = as_prose(winner_note(winner) or "")
    opening = f"{as_prose(winner.name)}, with {_score_of(run, winner)} of {_data_of(run)}. {note}".rstrip()
    with_effect = settings_with_effect(run, best := sources[0])
    fixed = {key: value for key, value in best.config.items() if key not in best.params and as_key(key) in with_effect}
    paragraphs = [
        opening,
        *(_listed(f"Searched settings of {trial.name}", trial.params) for trial in sources),
        _listed(f"Fixed settings of {best.name}", fixed),
    ]
    return "\n\n".join(filter(None, paragraphs))[:LONGEST_DESCRIPTION]


def describe_registered(run: Run, winners_description: str | None = None) -> str:
    """Returns the description of a run's registered model, which goes on with that of its winning version."""
    title = f"The winners of Spantune's run {as_prose(run.name)}"
    return f"{title}{BEFORE_WINNER}{winners_description}" if winners_description else title


def _listed(title: str, values: Mapping[str, object]) -> str:
    """Returns a paragraph of the settings that have a value, or an empty text if none has."""
    text = settings({key: value for key, value in values.items() if value is not None})
    return f"{as_prose(title)}: {as_prose(text)}." if text else ""


def _score_of(run: Run, winner: Winner) -> str:
    split, scores = headline_scores(run, winner)
    if winner.kind == "refit" and split == "dev":
        return f"the settings that scored {scores['f1']:.2f} F1 on dev"
    return f"{scores['f1']:.2f} {'cross-validated ' * (split == ALL_LABELS)}F1 on {split}"


def _data_of(run: Run) -> str:
    label = run.record.data_label
    return run.data_description.replace(label, as_prose(without_path(label)), 1)
