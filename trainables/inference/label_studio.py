"""Makes Label Studio's tasks of questions, with a model's answers as their predictions."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from trainables.datasets.examples import Context, Question
from trainables.inference.answerer import Located, Prediction


class Task(NamedTuple):
    """A question to label, the text in which to mark its answer, and what the model found there."""

    question: Question
    context: Context
    prediction: Prediction

    @classmethod
    def on_passage(cls, question: Question, best: Located, is_answered: bool) -> "Task":
        """Makes a task on the passage of the model's best span, which is marked only if the model gave it."""
        answer, passage, at = best
        marked = Prediction(answer.answer, answer.start - at, answer.end - at, answer.confidence)
        prediction = marked if is_answered else Prediction("", 0, 0, 1 - answer.confidence)
        return cls(question, Context(str(answer.document), passage), prediction)


def import_file(tasks: Iterable[Task]) -> list[dict[str, Any]]:
    """Returns the JSON to import, the least certain task first. Its names are those of Label Studio's own template."""
    listed = []
    for question, context, found in sorted(tasks, key=lambda task: task.prediction.confidence):
        # The title comes back with the labels, so that a search keeps each document's questions in one split.
        data = {"question": question.text, "text": context.text, "title": context.article, "question_id": question.id}
        span = {"start": found.start, "end": found.end, "text": found.answer, "labels": ["Answer"]}
        marked = [{"from_name": "answer", "to_name": "text", "type": "labels", "value": span}] if found.answer else []
        prediction = {"model_version": "spantune", "score": found.confidence, "result": marked}
        listed.append({"data": data, "predictions": [prediction]})
    return listed
