"""The three tokenizers: our own byte-level BPE, one of whole words, and a pretrained encoder's own."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tokenizers
from numpy.typing import NDArray
from tokenizers import decoders, models, normalizers, pre_tokenizers, trainers

from trainables.core.errors import InputError
from trainables.core.storage import Record
from trainables.core.upgrades import TOKENIZER_FORMAT
from trainables.tokenization.config import SPECIAL_TOKENS, Segmentation, TokenizerConfig
from trainables.tokenization.tokens import (
    PIECES_FILE,
    TOKEN,
    TOKENIZER_RECORD,
    UNMARKED,
    EncodedTexts,
    Markers,
    TokenizerRecord,
    Words,
    encode_by_word,
    mark_sentences,
)
from trainables.tokenization.words import (
    UNKNOWN_IDF_BUCKET,
    find_words,
    learn_idf_buckets,
    stem_hash,
    word_features,
)

# The brackets are outside the byte alphabet, so no text can spell a special token.
SPECIAL_NAMES = ["⟨pad⟩", "⟨cls⟩", "⟨sep⟩", "⟨mask⟩"]
WORDS_PER_CALL = 20_000
TEXTS_PER_CALL = 2000

UNKNOWN = SPECIAL_TOKENS
"""The id that the word tokenizer gives a word outside its vocabulary."""
FIRST_WORD = UNKNOWN + 1
LEAST_COVERAGE = 0.02
"""The share of the training text that must have a vector. Below it, the vectors are of another language."""
CHARACTERS_PER_WORD = 16
CHARACTERS = 256
"""The number of character ids, which are padding, the unknown character and the alphabet."""
UNKNOWN_CHARACTER, FIRST_CHARACTER = 1, 2
WORD_TOKEN = np.dtype([*TOKEN.descr, ("characters", "u1", (CHARACTERS_PER_WORD,))])


class BpeRecord(Record):
    """What a BPE tokenizer stores beside its merges."""

    stored_as = TOKENIZER_FORMAT
    file_name = TOKENIZER_RECORD

    config: dict[str, Any]
    rarities: dict[str, int]


@dataclass(frozen=True)
class Tokenizer:
    """Our own byte-level BPE tokenizer, in which a space byte closes each word."""

    markers: ClassVar[Markers] = Markers()

    config: TokenizerConfig
    bpe: tokenizers.Tokenizer
    rarities: dict[str, int]
    """The IDF bucket of each lower-cased word. Words that are not listed are in the rarest."""

    @classmethod
    def learn(cls, config: TokenizerConfig, contexts: Sequence[str], questions: Sequence[str]) -> "Tokenizer":
        """Learns the merges from the contexts and the questions, and the words' IDF buckets from the contexts."""
        learner = _byte_level(models.BPE(), config)
        trainer = trainers.BpeTrainer(
            vocab_size=config.vocab_size,
            special_tokens=SPECIAL_NAMES,
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
        spaced = (" ".join(find_words(t, config.split, config.segmentation)) + " " for t in (*contexts, *questions))
        learner.train_from_iterator(spaced, trainer)
        # The result gets a fresh wrapper, because the learner would match special tokens' names in users' text.
        return cls(config, _byte_level(learner.model, config), learn_idf_buckets(config, contexts))

    @classmethod
    def load(cls, folder: Path) -> "Tokenizer":
        """Loads the tokenizer that `save` wrote into a folder."""
        record = BpeRecord.read(folder)
        bpe = tokenizers.Tokenizer.from_file(str(folder / PIECES_FILE))
        return cls(TokenizerConfig.from_stored(record.config), bpe, record.rarities)

    def save(self, folder: Path) -> None:
        """Writes the tokenizer's two files into a folder."""
        self.bpe.save(str(folder / PIECES_FILE))
        BpeRecord(config=self.config.model_dump(), rarities=self.rarities).write(folder)

    @property
    def size(self) -> int:
        """The number of token ids. It is below `vocab_size` if the training text ran out of pairs to merge."""
        return self.bpe.get_vocab_size()

    def encode(self, texts: Sequence[str]) -> EncodedTexts:
        """Cuts texts into subword tokens, each with its characters' offsets and its word's features."""
        return encode_by_word(texts, self.config.split, self.config.segmentation, self._spell)

    def words_of(self, text: str) -> tuple[str, ...]:
        """Returns a text's words, which are equal for two texts exactly when their tokens are."""
        config = self.config
        return tuple(find_words(text.lower() if config.lowercase else text, config.split, config.segmentation))

    def rewrite(self, text: str, tokens: NDArray[np.void], new_ids: Sequence[int]) -> str:
        """Returns the text with its tokens exchanged. Capitals stay in place, or their loss would mark the result."""
        decoder, parts, reached = decoders.ByteLevel(), [], 0
        for (old_id, start, end), new_id in zip(tokens[["id", "start", "end"]].tolist(), new_ids, strict=True):
            piece, original = decoder.decode([self.bpe.id_to_token(new_id) or ""]), text[max(start, reached) : end]
            reached = end  # The bytes of one character share its offsets.
            letters = original if new_id == old_id else piece.strip().replace("\ufffd", "")
            if self.config.lowercase and original[:1].isupper():
                letters = letters[:1].upper() + letters[1:]
            parts.append(letters + " " * piece.endswith(" "))
        return " ".join("".join(parts).split())

    def _spell(self, distinct: list[str]) -> EncodedTexts:
        rows, bounds = [], [0]
        for first in range(0, len(distinct), WORDS_PER_CALL):
            some = distinct[first : first + WORDS_PER_CALL]
            for word, encoding in zip(some, self.bpe.encode_batch([f"{word} " for word in some]), strict=True):
                features = word_features(word, self.rarities)
                for token, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
                    end = min(end, len(word))  # The closing space is not in the text.
                    rows.append((token, start, end, 0, *features, *self._edges(start, end, len(word)), UNMARKED))
                bounds.append(len(rows))
        return EncodedTexts(np.array(rows, dtype=TOKEN), np.array(bounds))

    def _edges(self, start: int, end: int, word_length: int) -> tuple[bool, bool]:
        visible = start < end
        if self.config.split == "whitespace":  # Punctuation clings to these words, so answers may cut them.
            return visible, visible
        return start == 0, visible and end == word_length


def _byte_level(model: models.Model, config: TokenizerConfig) -> tokenizers.Tokenizer:
    bpe = tokenizers.Tokenizer(model)
    if config.lowercase:
        bpe.normalizer = normalizers.Lowercase()
    bpe.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(" ", behavior="merged_with_previous"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    return bpe


class WordTokenizer(TokenizerRecord):
    """A tokenizer that gives one token for each word, with the word's characters. Its fields are stored as they are."""

    markers: ClassVar[Markers] = Markers()

    split: str
    lowercase: bool
    vocabulary: list[str]
    alphabet: str
    rarities: dict[str, int]
    segmentation: Segmentation

    @classmethod
    def learn(
        cls,
        config: TokenizerConfig,
        contexts: Sequence[str],
        questions: Sequence[str],
        with_vectors: Mapping[str, int] | None = None,
    ) -> "WordTokenizer":
        """Learns a vocabulary of the commonest training words.

        With vectors, it takes every training word that has one, and the first words of the vector file.
        """
        texts = (*contexts, *questions)
        counts = Counter(word for text in texts for word in find_words(text, config.split, config.segmentation))
        lowercase = config.lowercase and with_vectors is None
        characters: Counter[str] = Counter()
        forms: Counter[str] = Counter()
        for word, count in counts.items():
            forms[word.lower() if lowercase else word] += count
            for character in word:
                characters[character] += count
        if with_vectors is None:
            # A word seen once is left unknown, so that the unknown word's vector is trained too.
            vocabulary = [word for word, count in forms.most_common(config.vocab_size - FIRST_WORD) if count > 1]
        else:
            found = [next((form for form in _spellings(word) if form in with_vectors), None) for word in forms]
            covered = sum(count for count, form in zip(forms.values(), found, strict=True) if form) / forms.total()
            if covered < LEAST_COVERAGE:
                raise InputError(f"only {covered:.1%} of the training text has a vector. Name vectors of its language.")
            vocabulary = list(dict.fromkeys([*filter(None, found), *islice(with_vectors, config.vocab_size)]))
        alphabet = "".join(character for character, _ in characters.most_common(CHARACTERS - FIRST_CHARACTER))
        return cls(
            kind="words",
            split=config.split,
            lowercase=lowercase,
            vocabulary=vocabulary,
            alphabet=alphabet,
            rarities=learn_idf_buckets(config, contexts),
            segmentation=config.segmentation,
        )

    def save(self, folder: Path) -> None:
        """Writes the tokenizer's one file into a folder."""
        self.write(folder)

    @property
    def size(self) -> int:
        """The number of token ids."""
        return FIRST_WORD + len(self.vocabulary)

    def encode(self, texts: Sequence[str]) -> EncodedTexts:
        """Cuts texts into words, each with its id, its characters and its features."""
        return encode_by_word(texts, self.split, self.segmentation, self._spell)

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.vocabulary, FIRST_WORD)}

    def _spell(self, distinct: list[str]) -> EncodedTexts:
        codes = {character: code for code, character in enumerate(self.alphabet, FIRST_CHARACTER)}
        rows = []
        for word in distinct:
            forms = [word.lower()] if self.lowercase else _spellings(word)
            token = next((self._ids[form] for form in forms if form in self._ids), UNKNOWN)
            characters = [codes.get(character, UNKNOWN_CHARACTER) for character in word[:CHARACTERS_PER_WORD]]
            characters += [0] * (CHARACTERS_PER_WORD - len(characters))
            rows.append((token, 0, len(word), 0, *word_features(word, self.rarities), True, True, UNMARKED, characters))
        return EncodedTexts(np.array(rows, dtype=WORD_TOKEN), np.arange(len(rows) + 1))


def _spellings(word: str) -> list[str]:
    return [word, word.lower(), word.capitalize(), word.upper()]


class HubTokenizerRecord(TokenizerRecord):
    """What a hub tokenizer stores beside its own `tokenizer.json`."""

    markers: Markers
    segmentation: Segmentation


@dataclass(frozen=True)
class HubTokenizer:
    """A pretrained encoder's own tokenizer, with each of its pieces placed in one of our words."""

    pieces: tokenizers.Tokenizer
    markers: Markers
    segmentation: Segmentation = "unicode"
    whole_words: bool = True
    """Whether answers keep to our words. If not, any piece may be an edge, with the offsets and word that it came with.

    It is not stored.
    """

    def __post_init__(self) -> None:
        if self.pieces.encode_special_tokens and not (self.pieces.truncation or self.pieces.padding):
            return  # A copy shares its pieces, which cannot be changed while another thread uses them.
        self.pieces.no_truncation()
        self.pieces.no_padding()
        self.pieces.encode_special_tokens = True  # "[SEP]" in a user's text is only text.

    @classmethod
    def around(cls, pieces: tokenizers.Tokenizer, pad: int) -> "HubTokenizer":
        """Wraps a checkpoint's tokenizer. The markers are read off an encoded pair, so any model's layout is kept."""
        pair = cls(pieces, Markers()).pieces.encode("a", "b")
        first, second = ([at for at, text in enumerate(pair.sequence_ids) if text == side] for side in (0, 1))
        ids = pair.ids
        return cls(pieces, Markers(ids[: first[0]], ids[first[-1] + 1 : second[0]], ids[second[-1] + 1 :], pad))

    @classmethod
    def load(cls, folder: Path) -> "HubTokenizer":
        """Loads the tokenizer that `save` wrote into a folder."""
        record = HubTokenizerRecord.read(folder)
        return cls(tokenizers.Tokenizer.from_file(str(folder / PIECES_FILE)), record.markers, record.segmentation)

    def save(self, folder: Path) -> None:
        """Writes the tokenizer's two files into a folder."""
        self.pieces.save(str(folder / PIECES_FILE))
        HubTokenizerRecord(kind="hub", markers=self.markers, segmentation=self.segmentation).write(folder)

    @property
    def size(self) -> int:
        """The number of token ids."""
        return self.pieces.get_vocab_size()

    def encode(self, texts: Sequence[str]) -> EncodedTexts:
        """Cuts texts into the encoder's pieces, and marks those at which a word, and so an answer, may begin or end."""
        parts = [self._encode(texts[first : first + TEXTS_PER_CALL]) for first in range(0, len(texts), TEXTS_PER_CALL)]
        tokens, lengths = map(np.concatenate, zip(*parts, strict=True))
        return EncodedTexts(tokens, np.concatenate([[0], np.cumsum(lengths)]))

    def _encode(self, texts: Sequence[str]) -> tuple[NDArray[np.void], NDArray[np.int64]]:
        encodings = self.pieces.encode_batch(list(texts), add_special_tokens=False)
        lengths = np.array([len(encoding) for encoding in encodings])
        tokens = np.zeros(lengths.sum(), dtype=TOKEN)
        tokens["id"] = list(chain.from_iterable(encoding.ids for encoding in encodings))
        spans = chain.from_iterable(encoding.offsets for encoding in encodings)
        offsets = np.fromiter(chain.from_iterable(spans), dtype=int).reshape(-1, 2)
        # Joined, all the texts' pieces are placed by one search. A last word keeps that search in bounds.
        sizes = np.array([len(text) + 1 for text in texts])
        origin = np.repeat(np.cumsum(sizes) - sizes, lengths)
        found = Words.of([*texts, "."], "words", self.segmentation)
        word_start = found.start + np.repeat(np.append(0, np.cumsum(sizes)), np.diff(found.bounds))
        words = np.stack([word_start, word_start + np.array(list(map(len, found.distinct)))[found.kind]], axis=1)
        start, end = (offsets + origin[:, None]).T
        first_word = np.searchsorted(words[:, 1], start, side="right")
        last_word = np.searchsorted(words[:, 0], end, side="left") - 1
        tokens["word_number"] = first_word

        # The encoder reads none of this, but focus does.
        tokens["stem"] = np.array(list(map(stem_hash, found.distinct)))[found.kind[first_word]]
        tokens["rarity"] = UNKNOWN_IDF_BUCKET
        mark_sentences(EncodedTexts(tokens, np.append(0, np.cumsum(lengths))), texts, word_start[first_word] - origin)

        if not self.whole_words:
            tokens["start"], tokens["end"] = offsets.T
            tokens["word_number"] = list(chain.from_iterable(encoding.word_ids for encoding in encodings))
            tokens["opens"] = tokens["closes"] = True
            return tokens, lengths

        # Some pieces take in the space before them, and some are nothing but space.
        visible = np.flatnonzero((first_word <= last_word) & (start < end))
        first_word, last_word = first_word[visible], last_word[visible]
        start[visible] = np.maximum(start[visible], words[first_word, 0])
        end[visible] = np.minimum(end[visible], words[last_word, 1])
        tokens["start"], tokens["end"] = start - origin, end - origin
        tokens["opens"][visible] = first_word > np.append(-1, last_word[:-1])
        tokens["closes"][visible] = last_word < np.append(first_word[1:], len(words))
        return tokens, lengths
