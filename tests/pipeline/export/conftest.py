import json
from types import SimpleNamespace

import pytest

from spantune import Answerer
from tests.support.exporting import new_home, phase, train
from tests.support.jobs import write_alike


@pytest.fixture(scope="session")
def lost_on_test(tmp_path_factory, empty_mlflow_db, tiny_reader):
    """A finetuned BERT that beats its download on dev, and loses on a test split that the download labelled."""
    folder = tmp_path_factory.mktemp("lost")
    data = write_alike(tmp_path_factory.mktemp("data"), "train", "dev", "test")
    test = json.loads((data / "test.json").read_text())
    download = Answerer(tiny_reader)
    for part in test["data"][0]["paragraphs"]:
        for question in part["qas"]:
            found = download.answer(question["question"], part["context"], threshold=0)
            question.update(answers=[{"text": found.answer, "answer_start": found.start}], is_impossible=False)
    (data / "test.json").write_text(json.dumps(test))
    home, reading = new_home(folder, empty_mlflow_db), {"model": str(tiny_reader), "cpu_bf16": False}
    tuned = phase("hub", **reading, examples=320, dropout=0, learning_rate=0.02, max_epochs=100)
    row = train(home, "bert", data, untrained=phase("untrained", **reading), tuned=tuned)
    return SimpleNamespace(home=home, row=row)
