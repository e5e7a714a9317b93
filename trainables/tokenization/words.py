"""Finds the words and the sentences of a text in any script, and gives each word its stem, shape and IDF bucket."""

import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise

import regex

from trainables.tokenization.config import Segmentation, TokenizerConfig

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
# sentencex panics on a capital before a space beyond ASCII and a stop, so it is given a plain space there.
_WIDE_SPACE_AT_STOP = regex.compile(r"[^\S\x00-\x7f](?=\.)(?<=[A-Z]\s+)")
_LONE_SURROGATE = regex.compile("[\ud800-\udfff]")

Span = tuple[int, int]

NO_SHAPE, LOWER, CAPITALISED, DIGIT = range(4)
SHAPES = 4
STEM_LETTERS = 5
DOCUMENT_FREQUENCY_BOUNDS = (0.1, 0.01, 0.001)
"""The document frequencies that divide the IDF buckets. A word's bucket is how many of these it falls below."""
IDF_BUCKETS = len(DOCUMENT_FREQUENCY_BOUNDS) + 1
UNKNOWN_IDF_BUCKET = IDF_BUCKETS
"""The IDF bucket of every word to a hub tokenizer, which has counted none."""
IDF_OF_BUCKET = (0.7, 3.5, 5.5, 7.0)
"""The typical inverse document frequency of a word in each bucket."""
ENDING = regex.compile(r"(?<=\p{L}{3})(?:ies|ied|ing|e[sd]|(?<!s)s|[ey])$")


def encodable(text: str) -> str:
    """Replaces lone surrogates, which tokenizers refuse. The length stays, so offsets hold for the caller's text."""
    return _LONE_SURROGATE.sub("\ufffd", text)


def word_spans(text: str, split: str = "words", segmentation: Segmentation = "unicode") -> list[Span]:
    """Returns the start and the end, in characters, of each word and of each punctuation mark."""
    if _is_simple(text, split, segmentation):
        return [found.span() for found in WORD_PATTERNS[split].finditer(text)]
    from icu4py.breakers import WordBreaker

    spans: list[Span] = []
    for found in _WORD_OR_RUN.finditer(text):
        if found["run"]:
            # ICU's own offsets count UTF-16 units, so the words are measured here.
            spans += pairwise(accumulate(map(len, WordBreaker(found["run"], "und")), initial=found.start()))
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
        for found in sentencex.get_sentence_boundaries("en", _WIDE_SPACE_AT_STOP.sub(" ", line[0])):
            if not found["text"].isspace():
                yield line.start() + found["start_index"], line.start() + found["end_index"]


def _unwrapped(text: str) -> str:
    """Replaces the line breaks within sentences by spaces, if the text is prose that was wrapped to a page's width."""
    if "\n" not in text or not (_PROSE.search(text) and _RUNS_ON.search(text)):
        return text
    return _WRAP.sub(lambda found: " " * len(found[0]), text)


def shape(word: str) -> int:
    """Tells whether a word holds a digit, is capitalised or is in lower case."""
    if any(character.isdigit() for character in word):
        return DIGIT
    return CAPITALISED if word[0].isupper() else LOWER


def idf_bucket(share_of_contexts: float) -> int:
    """Returns the bucket of a word that occurs in this share of the training contexts, from 0 for the commonest."""
    return sum(share_of_contexts < bound for bound in DOCUMENT_FREQUENCY_BOUNDS)


def learn_idf_buckets(config: TokenizerConfig, contexts: Sequence[str]) -> dict[str, int]:
    """Returns the IDF bucket of each lower-cased word in the contexts. Words of the rarest bucket are left out."""
    distinct = (set(find_words(text.lower(), config.split, config.segmentation)) for text in contexts)
    occurrences = Counter(word for words in distinct for word in words)
    rarities = {word: idf_bucket(count / len(contexts)) for word, count in sorted(occurrences.items())}
    return {word: level for word, level in rarities.items() if level < IDF_BUCKETS - 1}


def word_features(word: str, rarities: Mapping[str, int]) -> tuple[int, int, int, int]:
    """Returns the fields `word`, `stem`, `shape` and `rarity` for the tokens of a word."""
    return word_hash(word), stem_hash(word), shape(word), rarities.get(word.lower(), IDF_BUCKETS - 1)


def stem(word: str) -> str:
    """Returns a word's first letters in lower case, without accents or an English ending."""
    if not word.isascii():
        word = "".join(part for part in unicodedata.normalize("NFKD", word) if not unicodedata.combining(part))
    return ENDING.sub("", word.lower())[:STEM_LETTERS]


@lru_cache(maxsize=2**14)
def stem_hash(word: str) -> int:
    """Returns the `word_hash` of a word's stem. Common words are remembered, as each text to answer has them again."""
    return word_hash(stem(word))


def word_hash(word: str) -> int:
    """Returns a word's positive 31-bit hash, by which words are compared on the device, unseen ones too."""
    return zlib.crc32(word.lower().encode()) % (2**31 - 1) + 1
