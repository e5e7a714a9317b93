"""What people and tools write where there is no answer, and whether a file means it so."""

import re
from collections import Counter

from trainables.datasets.readers.alignment import best_occurrences, locate
from trainables.datasets.readers.asked import Asked
from trainables.datasets.readers.faults import Fault

PLACEHOLDERS = {
    *("n/a", "#n/a", "n.a", "n. a", "na", "nan", "none", "null", "nil", "unknown", "unanswerable", "impossible"),
    *("no answer", "noanswer", "no answer found", "no information", "cannot answer", "cannot be answered"),
    *("cannotanswer", "answernotfound", "answer not found", "i don't know", "not in context", "not in the context"),
    *("not in text", "not in the text", "not answerable", "not applicable", "not available", "not found"),
    *("not given", "not mentioned", "not provided", "not specified", "not stated"),
    *("keine antwort", "k.a", "k. a", "pas de réponse", "sans réponse", "sin respuesta", "sem resposta"),
    *("nessuna risposta", "geen antwoord", "нет ответа", "无法回答", "无答案", "回答なし", "답변 없음"),
}
_MARK = re.compile(r"[-\u2010-\u2015\u2212]+|_+|\?+")


def placeholder(answer: str) -> str | None:
    """The answer in its plain form, if it is one of the words or marks that stand for none."""
    if _MARK.fullmatch(plain := answer.strip()):
        return plain[:3]
    plain = plain.strip("[]<>()").lower().replace("_", " ").removesuffix(".")
    return plain if plain in PLACEHOLDERS else None


def settle_placeholders(asked: list[Asked], notes: Counter[str]) -> None:
    """A word means no answer if at least half of its contexts lack it. Where that is not so, "none" may be meant."""
    uses: dict[str, list[Asked]] = {}
    for each in asked:
        if not each.fault and (word := _word_of(each)):
            uses.setdefault(word, []).append(each)
    standing = {word: [each for each in used if _holds(each, word)] for word, used in uses.items()}
    markers = {word for word in uses if 2 * len(standing[word]) <= len(uses[word])}
    copied = {word for word in uses if len(standing[word]) == len(uses[word]) and all(map(_is_copied, uses[word]))}
    # A copied word is text, unless it is one of several such words in a file that has no other way to say none.
    has_another_way = bool(markers) or any(not each.accepted and not each.fault for each in asked)
    texts = copied if has_another_way or copied == uses.keys() else set()
    for word in sorted(uses.keys() - texts):
        for each in uses[word]:
            if word in markers or not _holds(each, word):
                each.accepted, each.sought = [], []
                notes[f"no_answer_words:{word}"] += 1
            else:
                each.fault = in_doubt(word)


def in_doubt(word: str) -> Fault:
    return Fault(f"doubtful_answers:{word}", f"the answer '{word}' may mean no answer, or that text of the context")


def _word_of(asked: Asked) -> str | None:
    """Its placeholder, unless the file says that it is text: by another answer, an offset or `is_impossible`."""
    if not asked.accepted or asked.is_answerable or not (word := placeholder(asked.accepted[0])):
        return None
    is_text = not all(map(placeholder, asked.accepted)) or any(_is_pointed_at(asked, *each) for each in asked.sought)
    return None if is_text else word


def _is_pointed_at(asked: Asked, answer: str, offset: int | None) -> bool:
    context = asked.context.text
    if offset is None or not (span := locate(answer, context, offset)):
        return False
    if _MARK.fullmatch(answer.strip()):  # a script that searched for "-" found the hyphen of "well-known"
        return span[0] == offset and not (offset and context[offset - 1].isalnum())
    return offset > 0 or span[0] == 0  # many write 0 for no offset


def _is_copied(asked: Asked) -> bool:
    return asked.accepted[0].strip() in asked.context.text


def _holds(asked: Asked, word: str) -> bool:
    """Most texts have a dash or a question mark, and it is hardly ever the answer."""
    return not _MARK.fullmatch(word) and bool(best_occurrences(asked.accepted[0], asked.context.text))
