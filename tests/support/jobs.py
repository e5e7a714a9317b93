"""Small jobs of every stage, with the inputs and resources that each needs."""

import json
from dataclasses import replace

import pytest

from tests.support.helpers import TINY_MODEL
from trainables.core.job import Job
from trainables.core.stage import BUILT_IN, TrialContext, TrialFolder, find_stage
from trainables.datasets.dataset import prepare_dataset
from trainables.datasets.sources import find_source

SHORT = {"examples": 160, "batch_size": 8, "dropout": 0.1}
PRETRAIN = SHORT | TINY_MODEL | {"block_length": 32, "probe_examples": 32}
BIDAF = SHORT | {"width": 16, "vector_width": 16, "question_length": 16, "learning_rate": 0.01}
HUB = SHORT | {"model": "TINY", "learning_rate": 0.003, "window_length": 256}
# A name's first word is its stage.
CONFIGS = {
    "pretrain": PRETRAIN,
    "pretrain replaced_tokens": PRETRAIN | {"objective": "replaced_tokens"},
    "pretrain denoising": PRETRAIN | {"objective": "denoising"},
    "pretrain cloze": PRETRAIN | {"objective": "cloze", "focus_length": 40},
    "finetune": SHORT,
    "scratch": SHORT | TINY_MODEL,
    "scratch in focus": SHORT | TINY_MODEL | {"focus_length": 40, "word_dropout": 0.3},
    "scratch on vectors": SHORT | TINY_MODEL | {"vectors": "TINY"},
    "bidaf": BIDAF | {"optimizer": "adadelta", "adadelta_rate": 2, "average_decay": 0.9, "match_embedding": True},
    "bidaf_classifier": BIDAF | {"model": None, "vectors": "TINY", "characters": True, "character_width": 8},
    "hub": HUB,
    "hub_classifier": HUB,
    "adapt": SHORT | {"learning_rate": 0.003, "window_length": 256, "layer_decay": 0.9, "every_answer": True},
    "untrained": {"model": "TINY"},
    "ensemble": {"rule": "weighted"},
    "average": {},
}
# A new stage fails here until it has a config. Those that go by timings have test_shrinking.py.
CASES = [case for case in BUILT_IN | CONFIGS if not find_stage(case.split()[0]).trades_for_speed]
TRAINED = [case for case in CASES if case not in ("average", "ensemble", "untrained")]


def without_timings(reports):
    return [replace(r, seconds=0, metrics={k: v for k, v in r.metrics.items() if k != "latency_ms"}) for r in reports]


def complete(job):
    reports = list(job.run())
    assert reports[-1].kind == "complete", reports[-1].error
    return reports


def write_alike(folder, *names, apart=False):
    """Splits of one article that a tiny model can learn by heart.

    A word makes each question another one than dev's, or it would not be trained on. The word takes the place of the
    question mark, so that the answer stays at the same token.
    """
    for name in names:
        article = json.loads(find_source("sample").files["all"].read_text())["data"][0]
        for question in (question for part in article["paragraphs"] for question in part["qas"]):
            question["question"] = question["question"].rstrip("?") + {"train": " a", "dev": "?", "test": " the"}[name]
        # With `apart` each question is an article of its own, so that an interval can show a gain.
        asked = [(part["context"], question) for part in article["paragraphs"] for question in part["qas"]]
        entries = [
            {"paragraphs": [{"context": f"{text} {at}", "qas": [each]}]} for at, (text, each) in enumerate(asked)
        ]
        (folder / f"{name}.json").write_text(json.dumps({"data": entries if apart else [article]}))
    return folder


@pytest.fixture(scope="session")
def dev_is_train_folder(tmp_path_factory):
    return write_alike(tmp_path_factory.mktemp("data"), "train", "dev")


@pytest.fixture(scope="session")
def many_articles_folder(tmp_path_factory):
    return write_alike(tmp_path_factory.mktemp("data"), "train", "dev", apart=True)


@pytest.fixture(scope="session")
def dev_is_train(dev_is_train_folder, cache):
    return prepare_dataset(find_source(str(dev_is_train_folder)), None, cache)


@pytest.fixture(scope="session")
def sample_words(sample):
    from trainables.tokenization.words import WORD_PATTERNS

    splits = [sample.split(name) for name in sample.counts()]
    texts = [each.text for split in splits for each in (*split.contexts, *split.questions)]
    return sorted(set(WORD_PATTERNS["words"].findall(" ".join(texts).lower())))


@pytest.fixture(scope="session")
def tiny_vectors(sample_words, tmp_path_factory):
    import numpy as np

    path, table = tmp_path_factory.mktemp("vectors") / "tiny.txt", np.random.default_rng(0).normal(size=(9999, 12))
    lines = (" ".join([word, *map(str, row.round(3))]) for word, row in zip(sample_words, table, strict=False))
    path.write_text("\n".join(lines))
    return path


@pytest.fixture(scope="session")
def tiny_encoder(sample_words, tmp_path_factory):
    """An untrained ALBERT with a WordPiece tokenizer, as `save_pretrained` leaves it."""
    import torch
    from transformers import AlbertConfig, AlbertModel, BertTokenizer

    folder, pieces = tmp_path_factory.mktemp("encoder"), ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sample_words]
    BertTokenizer(vocab={piece: number for number, piece in enumerate(pieces)}).save_pretrained(folder)
    shape = {"embedding_size": 32, "hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    torch.manual_seed(0)
    config = AlbertConfig(vocab_size=len(pieces), num_hidden_layers=2, initializer_range=0.1, **shape)
    AlbertModel(config).save_pretrained(folder)
    return folder


def save_reader(folder, tokenizer, kind="bert", **changes):
    """A tiny checkpoint with a span head, whose random weights no seed of a trial would draw again."""
    import torch
    from transformers import AutoConfig, AutoModelForQuestionAnswering

    shape = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 3, "intermediate_size": 32}
    config = AutoConfig.for_model(kind, vocab_size=len(tokenizer), initializer_range=0.3, **shape | changes)
    torch.manual_seed(7)
    AutoModelForQuestionAnswering.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def tiny_reader(tiny_encoder, tmp_path_factory):
    from transformers import AutoTokenizer

    return save_reader(tmp_path_factory.mktemp("reader"), AutoTokenizer.from_pretrained(tiny_encoder))


@pytest.fixture(scope="session")
def make_job(request, sample, dev_is_train, cache, tmp_path_factory):
    parents = {}

    def parent(case, **changes):
        if case not in parents:
            job = make(case, **changes)
            complete(job)
            parents[case] = job.trial.folder.model
        return parents[case]

    def solver(case):
        return parent(case, dataset=dev_is_train, examples=800, dropout=0, learning_rate=0.01)

    def reader():
        return parent("hub", dataset=dev_is_train, examples=1000, dropout=0)

    suppliers = {
        "reader": lambda: {"reader": reader()},
        "encoder": lambda: {"encoder": parent("pretrain")},
        "solver": lambda: {"solver": solver("scratch")},
        "members": lambda: {"members_1": solver("scratch"), "members_2": solver("scratch on vectors")},
    }

    def make(case, dataset=sample, rungs=(40,), inputs=None, seed=0, **changes):
        name = case.split()[0]
        stage, config, resources = find_stage(name), CONFIGS[case] | changes, {}
        for key, fetch in stage.resources.items():
            if name == "untrained" and config[key] == "TINY":
                config[key] = str(reader())
            if config.get(key) == "TINY":
                config[key] = str(request.getfixturevalue("tiny_vectors" if key == "vectors" else "tiny_encoder"))
            if config.get(key) and (folder := fetch(config[key], cache)):
                resources[key] = folder
        if inputs is None and name == "average":
            inputs = {"members_1": reader(), "members_2": reader()}
        elif inputs is None:
            inputs = {key: model for role in stage.inputs for key, model in suppliers[role]().items()}
        folder = TrialFolder(tmp_path_factory.mktemp("trial"))
        return Job(name, config, TrialContext(dataset, cache, folder, inputs, rungs, seed, resources))

    return make
