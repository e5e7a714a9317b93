import pytest
import torch

from tests.support.jobs import complete
from trainables.batching.encoded import EncodedSplit
from trainables.datasets.examples import UNPLACED
from trainables.models.saved import SavedModel
from trainables.tasks.augmentation import AddedQuestions
from trainables.tokenization.tokens import Markers


@pytest.mark.slow
@pytest.mark.parametrize("objective", ["mlm", "replaced_tokens"])
def test_augmentation_adds_new_unanswerable_questions_once_for_each_parent(make_job, sample, cache, objective):
    parent = make_job("pretrain", objective=objective)
    complete(parent)
    before = set(cache.glob("augmented-*"))
    for rate in (1e-9, 2e-9):
        job = make_job("finetune", augment_samples=2, learning_rate=rate)
        job.trial.inputs["encoder"] = parent.trial.folder.model
        complete(job)
    (folder,) = set(cache.glob("augmented-*")) - before
    made, real = AddedQuestions.read(folder).questions, sample.split("train").questions
    labels, sources = (
        EncodedSplit.load(folder / "train", Markers()).labels,
        {question.id: question for question in real},
    )
    assert len(real) < len(made) <= 2 * len(real)
    assert (labels["first"][len(real) :] == UNPLACED).all()
    for (name, text), label in zip(made.items(), labels[len(real) :], strict=True):
        source = sources[name.partition("+")[0]]
        assert label["context"] == len(labels) + source.context
        assert text.lower().replace(" ", "") != source.text.lower().replace(" ", "")
    # Finetuning starts from the parent, not from the copy that was tuned on questions.
    start, child = (SavedModel.load(each.trial.folder.model).model.encoder for each in (parent, job))
    torch.testing.assert_close(child.state_dict(), start.state_dict())
