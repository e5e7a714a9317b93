"""What tokens, focus and windows lose is counted, and focus is bounded in memory."""

import json
import tracemalloc
from dataclasses import asdict

import pytest

from tests.support.data_writers import Row, table
from tests.trainables.tokenization.test_languages import by_bytes
from trainables.batching import ranking
from trainables.batching.config import WindowConfig
from trainables.batching.encoded import EncodedSplit
from trainables.batching.label_audit import LabelAudit, widened_focus
from trainables.batching.ranking import focused
from trainables.datasets.examples import Context, Question, Split
from trainables.tokenization.config import TokenizerConfig
from trainables.tokenization.tokenizers import Tokenizer

CONTEXT = "Bees make honey. Cats sleep all day long in the sun. Dogs chase cats. Ada wrote notes."


def encoded(*questions, context=CONTEXT, tokenizer=None, **config):
    asked = [
        Question(str(n), text, 0, (answer,), context.index(answer), context.index(answer) + len(answer))
        for n, (text, answer) in enumerate(questions)
    ]
    tokenizer = tokenizer or Tokenizer.learn(TokenizerConfig(**config), [context], [text for text, _ in questions])
    return EncodedSplit.encode(Split([Context("T", context)], asked), tokenizer)


def test_each_kind_of_loss_is_counted_with_its_remedy():
    long = "Owls hoot " + "on " * 20 + "end"
    asked = [("bees", "honey."), ("bees", "hon"), ("bees", "Ada"), ("owls", long)]
    data = encoded(*asked, context=f"{CONTEXT} {long}")
    assert LabelAudit.of(data, WindowConfig()) == LabelAudit(4, 1, 0, 0)
    audit = LabelAudit.of(data, WindowConfig(window_length=16, question_length=4, stride=4, focus_length=4))
    assert audit == LabelAudit(train_answers=4, widened_labels=1, lost_to_focus=1, lost_to_windows=1)
    assert LabelAudit.from_metrics({"f1": 3.0} | asdict(audit)) == audit
    counts, widened, windows = audit.describe()
    assert counts == (
        "Of 4 training answers, training widens 1 to whole words, misses 1 outside the sentences that it reads, "
        "and misses 1 that no window holds whole."
    )
    assert "split=whitespace" in widened
    assert "Raise window_length" in windows


def test_a_focus_that_loses_most_answers_widens_but_not_in_an_older_run():
    config, asked = WindowConfig(focus_length=4), [("bees", "honey"), ("bees", "sleep"), ("bees", "day")]
    assert widened_focus(encoded(*asked), config).focus_length == 16
    assert widened_focus(encoded(*asked[:2]), config) == config
    assert widened_focus(encoded(*asked, segmentation="basic"), config) == config


def test_data_and_the_start_of_a_run_say_what_is_lost(cli, tmp_path):
    from pipeline.plan.advice import label_notes
    from pipeline.plan.planning import make_plan
    from pipeline.plan.request import SearchRequest

    filler = "Bees make honey in hives. " * 30
    rows = [Row(str(n), f"{filler}Ada wrote note {n}.", "Who makes honey?", "Ada") for n in range(10)]
    (tmp_path / "d.csv").write_text(table(rows))
    note = "note: focus_length 64 would lose 8 of them, so it widens to 256."
    assert note in cli("data", "d.csv")[1]
    assert json.loads(cli("data", "d.csv", "--json")[1])["labels"] == vars(LabelAudit(8, 0, 0, 0))
    assert note in label_notes(make_plan(SearchRequest("transformer", data="d.csv", scale="cpu", home=tmp_path)))


def test_a_hub_encoder_reads_the_best_sentence_with_its_neighbour():
    context = "Owls hunt mice. " * 20 + "Ada wrote notes. They were long. " + "Owls hunt mice. " * 20
    data = focused(encoded(("Who writes a note?", "long"), context=context, tokenizer=by_bytes()), 52)
    tokens = data.texts[data.labels["context"][0]]
    assert context[tokens["start"][0] : tokens["end"][-1]].strip() == "Owls hunt mice. Ada wrote notes. They were long."
    assert data.labels["trainable"].all()


@pytest.mark.parametrize("tokenizer", [None, by_bytes()])
def test_a_questions_focus_does_not_depend_on_the_others(monkeypatch, tokenizer):
    asked = [("bees", "honey"), ("who chases cats", "Dogs"), ("notes", "Ada"), ("bees", "Ada")]
    together, apart = (encoded(*asked, tokenizer=tokenizer) for _ in range(2))
    together = focused(together, 20)
    monkeypatch.setattr(ranking, "PAIRS_AT_ONCE", 1)
    apart = focused(apart, 20)
    assert together.labels.tolist() == apart.labels.tolist()
    assert together.texts.tokens.tolist() == apart.texts.tokens.tolist()


@pytest.mark.parametrize("segmentation", ["unicode", "basic"])
@pytest.mark.parametrize("sentence", ["Bees make honey. ", "bees make honey "])
def test_memory_does_not_grow_with_questions_times_context(monkeypatch, segmentation, sentence):
    monkeypatch.setattr(ranking, "PAIRS_AT_ONCE", 10_000)
    data = encoded(*[("who makes honey", "honey")] * 400, context=sentence * 4000, segmentation=segmentation)
    tracemalloc.start()
    try:
        focused(data, 16)
        assert tracemalloc.get_traced_memory()[1] < 5e6  # one number for each question and sentence takes 13 MB
    finally:
        tracemalloc.stop()
