"""Where words and sentences begin and end, in any script."""

from collections.abc import Iterator

import regex

from trainables.tokenization.config import Segmentation

BY_CHARACTER = r"\p{Han}\p{Hiragana}\p{Katakana}"
BY_SYLLABLE = r"\p{Hangul}"
"""The script in which each syllable is a word: Korean writes particles onto a word, and an answer leaves them out."""
BY_DICTIONARY = r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"

WORD_PATTERNS = {
    "words": regex.compile(rf"[\w--[{BY_CHARACTER}]]+|[^\s\x1c-\x1f]", regex.V1),
    "whitespace": regex.compile(r"[^\s\x1c-\x1f]+"),
}
_NEEDS_MORE = regex.compile(rf"[{BY_SYLLABLE}{BY_DICTIONARY}]")
_WORD_OR_RUN = regex.compile(
    rf"(?P<run>[\w&&[{BY_DICTIONARY}]]+)|(?=[{BY_SYLLABLE}])\X"
    rf"|[\w--[{BY_CHARACTER}{BY_SYLLABLE}{BY_DICTIONARY}]]+|[^\s\x1c-\x1f]",
    regex.V1,
)

LONGEST_SENTENCE = 600
"""The most characters in a sentence. Text with no stops, as Thai or a transcript, is cut into parts of half that."""
_PASSAGE = regex.compile(rf"(?s).{{1,{LONGEST_SENTENCE // 2}}}(?:\s|\Z)|.{{{LONGEST_SENTENCE // 2}}}")
# Khmer's stop, which sentencex lacks, ends a line too.
_LINE = regex.compile(r"[^\n\r\v\f\x85\u2028\u2029\u17d4]+\u17d4*")
_PROSE = regex.compile(r"\p{Ll}[.?!] \p{Lu}")
_RUNS_ON = regex.compile(r"\n(?=\p{Ll})(?<=[^\n]{40}[\p{L}\d,;] ?\r?\n)")
# A long line that has no stop, before one that is neither empty nor an item of a list.
_WRAP = regex.compile(r"\r?\n(?=[\p{L}(\"\u201c]|\d++(?![.)] ))(?<=[^\n]{40}[^\s.?!:|] ?\r?\n)")
_TABLE_ROW = regex.compile(r"(?m)^([ \t]*+)\|([^\r\n]*)\|(?=[ \t]*+\r?$)")

Span = tuple[int, int]


def word_spans(text: str, split: str = "words", segmentation: Segmentation = "unicode") -> list[Span]:
    """Returns the start and the end, in characters, of each word and of each punctuation mark."""
    if _is_simple(text, split, segmentation):
        return [found.span() for found in WORD_PATTERNS[split].finditer(text)]
    from icu4py.breakers import WordBreaker

    spans = []
    for found in _WORD_OR_RUN.finditer(text):
        if found["run"]:
            at = found.start()
            spans += [(at + start, at + end) for start, end in WordBreaker(found["run"], "und").segments()]
        else:
            spans.append(found.span())
    return spans


def find_words(text: str, split: str = "words", segmentation: Segmentation = "unicode") -> list[str]:
    """Returns a text's words and punctuation marks."""
    if _is_simple(text, split, segmentation):
        return WORD_PATTERNS[split].findall(text)
    return [text[start:end] for start, end in word_spans(text)]


def joins_a_word(pair: str) -> bool:
    """Tells whether two characters are surely of one word. In a script that needs more than spaces, they may not be."""
    return bool(WORD_PATTERNS["words"].fullmatch(pair)) and not _NEEDS_MORE.search(pair)


def _is_simple(text: str, split: str, segmentation: Segmentation) -> bool:
    return split == "whitespace" or segmentation == "basic" or text.isascii() or not _NEEDS_MORE.search(text)


def rows_as_prose(text: str) -> str:
    """Puts commas between the cells of a table's rows, and drops the bars around them. The text keeps its length."""
    if "|" not in text:
        return text
    return _TABLE_ROW.sub(lambda row: f"{row[1]} {row[2].replace('|', ',')} " if row[2].strip() else row[0], text)


def sentence_offsets(text: str) -> list[int]:
    """Returns where each sentence begins, from 0 on. A line, such as a list's item or a table's row, begins one too."""
    starts = []
    for start, end in _sentences(_unwrapped(rows_as_prose(text))):
        if end - start > LONGEST_SENTENCE:
            starts += [found.start() for found in _PASSAGE.finditer(text, start, end)]
        else:
            starts.append(start)
    return [0, *starts[1:]]


def _sentences(text: str) -> Iterator[Span]:
    import sentencex

    for line in _LINE.finditer(text):
        # The language chooses only the list of abbreviations. The stops of all scripts count.
        for found in sentencex.get_sentence_boundaries("en", line[0]):
            if not found["text"].isspace():
                yield line.start() + found["start_index"], line.start() + found["end_index"]


def _unwrapped(text: str) -> str:
    """Replaces the line breaks within sentences by spaces, if the text is prose that was wrapped to a page's width."""
    if "\n" not in text or not (_PROSE.search(text) and _RUNS_ON.search(text)):
        return text
    return _WRAP.sub(lambda found: " " * len(found[0]), text)
