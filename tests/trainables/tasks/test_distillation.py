import numpy as np
import pytest
import torch

from trainables.batching.config import WindowConfig
from trainables.batching.corpus import load_tokenizer
from trainables.batching.encoded import EncodedSplit
from trainables.batching.windows import Windows
from trainables.datasets.examples import Context, Question, Split
from trainables.datasets.unlabelled import Unlabelled
from trainables.models.pretrained import fetch_encoder
from trainables.scoring.spans import NBestSpans
from trainables.tasks.distillation import TaughtWindows, teacher_probabilities
from trainables.tasks.transfer import UNLABELLED, transfer_parts


def test_the_targets_are_the_teachers_own_probabilities():
    start, end = torch.tensor([[0.7, 0.2, 0.1, 0.0], [0.7, 0.0, 0.15, 0.15]]).log()
    first, last = torch.tensor([(0, 0), (1, 2), (1, 3), (2, 2), (2, 3)]).T
    targets = teacher_probabilities((start[first] + end[last])[None])
    assert targets[0].tolist() == pytest.approx([0.7, 0.1, 0.1, 0.05, 0.05])


def test_the_teachers_spans_are_found_by_character_in_the_text_that_the_student_reads(tiny_reader, cache):
    text = "The first part is old. The harbour was built in the winter."
    split = Split([Context("", text)], [Question("", "When was the harbour built?", 0)])
    spans = NBestSpans.from_rows([{"spans": [(48, 58, -0.1), (4, 14, -2.0)], "no_answer": -3.0}])
    data = EncodedSplit.encode(split, load_tokenizer(fetch_encoder(str(tiny_reader), cache)))
    windows = Windows.sliding(data, WindowConfig(focus_length=9), np.arange(1))
    batch = {name: x[0] for name, x in TaughtWindows(windows, spans, np.array([False])).gather(np.arange(1)).items()}
    first, last = batch["taught_first"], batch["taught_last"]
    assert text[batch["start"][first[1]] : batch["end"][last[1]]] == "the winter"
    assert (first[[0, 2]].tolist(), last[[0, 2]].tolist()) == ([0, 0], [0, 0])  # No answer, and a span out of focus.
    np.testing.assert_allclose(batch["taught_scores"][:3], [-3, -0.1, -2])


def pairs_of(dataset, unlabelled, most):
    parts = transfer_parts(dataset, unlabelled, most)
    return [(each, part.contexts[each.context].text) for part in parts for each in part.questions]


def test_the_labels_come_first_and_then_the_same_questions_on_other_passages(sample):
    train = sample.split("train")
    pairs = pairs_of(sample, None, 3 * len(train.questions))
    own, new = pairs[: len(train.questions)], pairs[len(train.questions) :]
    assert {each.id for each, _ in own} == {each.id for each in train.questions}
    assert {each.id for each, _ in new} == {UNLABELLED}
    assert len({(each.text, context) for each, context in pairs}) == len(pairs) == 3 * len(own)
    assert pairs[:100] == pairs_of(sample, None, 100)


def test_unlabelled_text_is_used_early_unless_it_is_of_dev_or_test(sample, tmp_path):
    dev, test = (sample.split(name).contexts[0].text for name in ("dev", "test"))
    wrapped = "\n".join(" ".join(test.split()[at : at + 12]) for at in range(0, 36, 12))
    given = [("Where do zebras sleep?", ""), ("", f"Zebras sleep on the plain.\n{wrapped}"), ("Is this dev?", dev)]
    Unlabelled(pairs=given).write(tmp_path)
    pairs = [(each.text, context) for each, context in pairs_of(sample, tmp_path, 2000)]
    assert pairs[1] == ("Where do zebras sleep?", "Zebras sleep on the plain.")
    assert not any(dev in context or wrapped[:30] in context for _, context in pairs)
