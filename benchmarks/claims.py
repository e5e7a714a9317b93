"""Tests paper 1's four claims, and what pretraining gains, on our own encoder, for `benchmarks.results`.

Each variant of `electra`'s trial 0 is pretrained and finetuned with three seeds, on a thread, and scored on all of dev.
"""

import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.jobs import reports_of
from search_spaces.loading import load_search
from trainables.core.cache import cached
from trainables.core.checksums import fingerprint
from trainables.core.hardware import granted_cores
from trainables.core.job import Job
from trainables.core.stage import TrialContext, TrialFolder, find_stage
from trainables.datasets.dataset import Dataset, prepare_dataset, write_splits
from trainables.datasets.sources import find_source
from trainables.models.config import EncoderConfig
from trainables.scoring.intervals import paired_gain
from trainables.tokenization.config import TokenizerConfig

Config = dict[str, Any]
SEEDS = (0, 1, 2)
SHOWN = ("f1", "forced_f1")
SCORES = "scores.json"


@dataclass(frozen=True)
class Variant:
    """One way to train the encoder, given as changes to `electra`'s trial 0. With no `pretrain` it starts untrained."""

    label: str
    labels: int
    """How many training questions the variant has. It sees only their contexts."""
    pretrain: Config | None
    finetune: Config = field(default_factory=dict)

    @property
    def name(self) -> str:
        """The variant's key in the data file."""
        return f"{self.label}, {self.labels:,} labels"

    def stages(self) -> dict[str, Config]:
        """Returns the config of each stage that the variant runs, in order."""
        changes = {"pretrain": NO_PROBE | (self.pretrain or {}), "finetune": self.finetune}
        own = [f"{phase}.{key}={json.dumps(x)}" for phase, each in changes.items() for key, x in each.items()]
        phases = load_search("electra", "cpu", own).phases
        pretrain, finetune = phases["pretrain"].config, phases["finetune"].config
        if self.pretrain is not None:
            return {"pretrain": pretrain, "finetune": finetune}
        shape = {key: pretrain[key] for key in (*EncoderConfig.model_fields, *TokenizerConfig.model_fields)}
        keys = find_stage("scratch").config_type.model_fields
        return {"scratch": shape | {key: value for key, value in finetune.items() if key in keys}}


@dataclass(frozen=True)
class Claim:
    """The statement that one variant scores a higher F1 than another."""

    text: str
    better: Variant
    than: Variant

    @property
    def name(self) -> str:
        """The claim's key in the data file."""
        return f"{self.better.name} over {self.than.name}"


MANY, FEW = 20_000, 2_000
NO_PROBE: Config = {"probe_examples": 1}
BLOCKS: Config = {"examples": 2400}
MASKING: Config = {"objective": "mlm", "mask_rate": 0.15}
CLOZING: Config = {"objective": "cloze", "batch_size": 32, "learning_rate": 4e-3, "mask_rate": 0.35}
ON_MANY: Config = {"examples": 20_000}
ON_FEW: Config = {"examples": 6000, "word_dropout": 0.5, "learning_rate": 2e-3}

ELECTRA = Variant("ELECTRA-style", MANY, BLOCKS, ON_MANY)
LARGE_VOCABULARY = Variant("ELECTRA-style, 50k tokens", MANY, BLOCKS | {"vocab_size": 50_000}, ON_MANY)
# This variant trains for longer, so that made-up questions do not displace the real ones.
AUGMENTED = Variant(
    "ELECTRA-style, augmented",
    MANY,
    BLOCKS,
    {"examples": 34_000, "augment_samples": 1, "augment_questions": None, "no_answer_weight": 0.5},
)
MLM = Variant("MLM", MANY, BLOCKS | MASKING, ON_MANY)
POST_NORM = Variant("MLM, post-norm", MANY, BLOCKS | MASKING | {"norm": "post"}, ON_MANY)
CLOZE = Variant("Cloze", MANY, CLOZING | {"examples": 12_000}, ON_MANY)
SCRATCH = Variant("No pretraining", MANY, None, {"examples": 34_000, "word_dropout": 0.3})
FEW_CLOZE = Variant("Cloze", FEW, CLOZING | {"examples": 32_000}, ON_FEW)
FEW_MLM = Variant("MLM", FEW, MASKING | {"examples": 12_000}, ON_FEW | {"learning_rate": 4e-3})
FEW_SCRATCH = Variant("No pretraining", FEW, None, {"examples": 8000, "word_dropout": 0.5})

CLAIMS = (
    Claim("Paper 1: 5k tokens beat 50k", ELECTRA, LARGE_VOCABULARY),
    Claim("Paper 1: pre-norm beats post-norm", MLM, POST_NORM),
    Claim("Paper 1: ELECTRA-style pretraining beats MLM", ELECTRA, MLM),
    Claim("Paper 1: augmentation helps", AUGMENTED, ELECTRA),
    Claim("ELECTRA-style pretraining beats none", ELECTRA, SCRATCH),
    Claim("Cloze pretraining beats none", CLOZE, SCRATCH),
    Claim("Cloze pretraining beats none", FEW_CLOZE, FEW_SCRATCH),
    Claim("Cloze pretraining beats MLM", FEW_CLOZE, FEW_MLM),
)


def variants_of(claims: Sequence[Claim]) -> list[Variant]:
    """Returns each variant that the claims compare, once."""
    return list({variant.name: variant for claim in claims for variant in (claim.better, claim.than)}.values())


def recipe_of(stages: Mapping[str, Config]) -> str:
    """Returns a fingerprint of the stages' versions and settings.

    It leaves out defaults, so that a new setting outdates nothing.
    """
    found = [(find_stage(name), config) for name, config in stages.items()]
    return fingerprint([(s.version, s.config_type(**config).model_dump(exclude_defaults=True)) for s, config in found])


def recipe_of_claims(claims: Sequence[Claim]) -> str:
    """Returns a fingerprint of the claims, their variants and the seeds. Stored figures hold while it is the same."""
    variants = {variant.name: recipe_of(variant.stages()) for variant in variants_of(claims)}
    return fingerprint([SEEDS, variants, [claim.name for claim in claims]])


def _with_labels(whole: Dataset, labels: int) -> Dataset:
    """Returns the data set with fewer training questions. Dev stays whole, where `max_questions` would cut it too."""

    def build(folder: Path) -> None:
        write_splits({"train": whole.split("train").cut(labels), "dev": whole.split("dev")}, folder)

    return Dataset(cached(whole.folder.with_name(f"data-{fingerprint([whole.key, labels])}"), build))


def _trained(stages: Mapping[str, Config], dataset: Dataset, cache: Path, seed: int) -> Path:
    """Trains the stages in order, and returns the folder of the last one's trial.

    Each trial is cached, so variants share their pretraining, and a stopped benchmark goes on.
    """
    from trainables.inference.answering import score_model

    *earlier, (stage, config) = stages.items()
    parent = _trained(dict(earlier), dataset, cache, seed) if earlier else None

    def build(folder: Path) -> None:
        inputs = {"encoder": TrialFolder(parent).model} if parent else {}
        trial = TrialContext(dataset, cache, TrialFolder(folder), inputs, (), seed)
        reports = reports_of(Job(stage, config, trial))
        # The first report and the last include preparing the data, and scoring.
        seconds = len(reports) * float(np.median([report.seconds for report in reports]))
        scores: Config = {"seconds": seconds + (_scores(parent)["seconds"] if parent else 0)}
        if stage != "pretrain":
            scores |= {key: reports[-1].metrics[key] for key in SHOWN}
            scores["by_question"] = score_model(trial.folder.model, dataset, "dev", cache).f1_by_question.tolist()
        (folder / SCORES).write_text(json.dumps(scores))

    return cached(cache / f"variant-{fingerprint([recipe_of(stages), dataset.key, seed])}", build)


def _scores(trial: Path) -> Config:
    return json.loads((trial / SCORES).read_text())


def _measure(case: tuple[int, Variant], whole: Dataset, cache: Path) -> Config:
    import torch

    torch.set_num_threads(1)
    seed, variant = case
    return _scores(_trained(variant.stages(), _with_labels(whole, variant.labels), cache, seed))


def measure_claims(claims: Sequence[Claim], data: str, cache: Path) -> dict[str, Any]:
    """Returns each variant's scores by seed, and each claim's gain with its interval over seeds and articles."""
    whole = prepare_dataset(find_source(data), load_search("electra", "cpu").max_questions, cache)
    cases = list(product(SEEDS, variants_of(claims)))
    by_variant: dict[str, list[Config]] = {}
    with ProcessPoolExecutor(granted_cores(), get_context("spawn")) as pool:
        found = pool.map(partial(_measure, whole=whole, cache=cache), cases)
        for (_, variant), scores in zip(cases, found, strict=True):
            by_variant.setdefault(variant.name, []).append(scores)

    def by_seed(variant: Variant, key: str) -> Any:
        return np.array([scores[key] for scores in by_variant[variant.name]])

    dev = whole.split("dev")
    return {
        "questions": len(dev.questions),
        "variants": {
            variant.name: {key: by_seed(variant, key).round(4).tolist() for key in ("seconds", *SHOWN)}
            for variant in variants_of(claims)
        },
        "gains": {
            claim.name: paired_gain(by_seed(claim.better, "by_question") - by_seed(claim.than, "by_question"), dev)
            for claim in claims
        },
    }
