import copy

import numpy as np
import pytest
import torch

from benchmarks.baselines import with_packed_lstms
from tests.support.jobs import complete
from trainables.batching.config import WindowConfig
from trainables.batching.corpus import load_word_corpus
from trainables.batching.windows import Windows
from trainables.models.bidaf import BidafEncoder, BidafSolver, BidirectionalAttention
from trainables.models.config import BidafConfig
from trainables.models.encoder import WordVectors
from trainables.models.heads import Classifier
from trainables.models.saved import SavedModel
from trainables.tasks.span import span_losses
from trainables.tokenization.config import TokenizerConfig
from trainables.tokenization.tokenizers import FIRST_WORD


@pytest.fixture(scope="module")
def corpus(sample, cache):
    return load_word_corpus(TokenizerConfig(), None, sample, cache)[0]


@pytest.fixture
def encoder(corpus):
    torch.manual_seed(0)
    config = BidafConfig(width=8, dropout=0, characters=True, character_width=4, match_embedding=True)
    return BidafEncoder(config, WordVectors.starting_from(None, corpus.tokenizer.size, 8), 64)


def batch(corpus, chosen, pad_to_multiple=1):
    windows = Windows.for_training(corpus.train, WindowConfig(question_first=False), 0)
    return {name: torch.from_numpy(each) for name, each in windows.gather(np.array(chosen), pad_to_multiple).items()}


def test_unpacked_lstms_give_the_loss_and_gradients_of_packed_ones(corpus, encoder):
    ours = BidafSolver(encoder)
    models, results = (ours, with_packed_lstms(copy.deepcopy(ours))), []
    for model in models:
        loss = span_losses(model, batch(corpus, [0, 30, 60]), 1.0)["loss"]
        results.append((loss, torch.autograd.grad(loss, model.encoder.projection.weight)))
    torch.testing.assert_close(*results)


def test_a_score_does_not_depend_on_the_rest_of_its_batch(corpus, encoder):
    alone, among = batch(corpus, [0]), batch(corpus, [0, 30, 60], pad_to_multiple=128)
    solver, classifier = BidafSolver(encoder), Classifier(encoder)
    torch.testing.assert_close(solver(among)[1][:1, : alone["id"].shape[1]], solver(alone)[1])
    torch.testing.assert_close(classifier(among)[:1], classifier(alone))


def test_attention_is_the_starters_formula():
    attention, context, question = BidirectionalAttention(4, 0), torch.randn(5, 4), torch.randn(3, 4)
    weights = torch.cat([attention.of_context.weight[0], attention.of_question.weight[0], attention.of_product])
    similarity = torch.stack([torch.stack([weights @ torch.cat([c, q, c * q]) for q in question]) for c in context])
    to_question = similarity.softmax(1) @ question
    to_context = similarity.softmax(1) @ similarity.softmax(0).T @ context
    expected = torch.cat([context, to_question, context * to_question, context * to_context], dim=1)
    torch.testing.assert_close(
        attention(context[None], question[None], torch.tensor([5]), torch.tensor([3]))[0], expected
    )


def test_only_characters_tell_unknown_words_apart(corpus, encoder):
    tokens = corpus.tokenizer.encode(["tenta netat"])[0]
    assert tokens["id"][0] == tokens["id"][1] < FIRST_WORD
    words = {name: torch.from_numpy(tokens[name].copy())[None] for name in ("id", "characters")}
    encoder.matches = None
    first, second = encoder._embed(words)[0]
    assert not torch.allclose(first, second)


@pytest.mark.parametrize("case", ["bidaf", "scratch"])
def test_given_vectors_stay_frozen_and_travel_with_the_model(make_job, tiny_vectors, case):
    job = make_job(case, vectors="TINY", examples=16, rungs=())
    complete(job)
    saved, (word, *numbers) = SavedModel.load(job.trial.folder.model), tiny_vectors.read_text().splitlines()[-1].split()
    vector = saved.model.encoder.words.vectors[saved.tokenizer.encode([word.upper()])[0]["id"][0]]
    assert vector.tolist() == pytest.approx(list(map(float, numbers)))
