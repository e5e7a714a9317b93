"""Makes Label Studio's tasks of questions, with a model's answers as their predictions."""

from collections.abc import Sequence
from typing import Any

from trainables.datasets.examples import Split
from trainables.inference.answerer import Prediction


def label_studio_tasks(split: Split, predictions: Sequence[Prediction]) -> list[dict[str, Any]]:
    """Returns a task for each question that has a context, the least certain first.

    The names are those of Label Studio's own template for question answering.
    """
    tasks = []
    for question, found in sorted(zip(split.questions, predictions, strict=True), key=lambda pair: pair[1].confidence):
        context = split.contexts[question.context]
        # The title comes back with the labels, so that a search keeps each document's questions in one split.
        data = {"question": question.text, "text": context.text, "title": context.article, "question_id": question.id}
        span = {"start": found.start, "end": found.end, "text": found.answer, "labels": ["Answer"]}
        marked = [{"from_name": "answer", "to_name": "text", "type": "labels", "value": span}] if found.answer else []
        prediction = {"model_version": "spantune", "score": found.confidence, "result": marked}
        if context.text.strip():
            tasks.append({"data": data, "predictions": [prediction]})
    return tasks
