"""The settings of tokenizers and word vectors, and the ids of the special tokens."""

from typing import Literal

from pydantic import Field

from trainables.core.settings import Settings, switch

PAD, CLS, SEP, MASK = range(4)
SPECIAL_TOKENS = 4
LEARNED = "learned"

Segmentation = Literal["unicode", "basic"]


class SegmentationConfig(Settings):
    """The setting for how text is cut into words and sentences.

    A word is a run of letters and digits. In Chinese and Japanese it is a character, in Korean a syllable, and in Thai,
    Lao, Khmer and Burmese what ICU's dictionary finds. Sentences come from `sentencex`. A line break also ends one,
    except in wrapped prose, so each list item and table row stands alone. A sentence of over 600 characters is cut into
    parts of up to 300.
    """

    segmentation: Segmentation = switch("unicode", former="basic")
    """The rules: `unicode` as above, or `basic`, which the models of earlier releases keep.

    `basic` knows only spaces, punctuation and Chinese or Japanese characters, and needs a capital after a stop.
    """


class TokenizerConfig(SegmentationConfig):
    """The settings of a tokenizer that is learned from the training text.

    Spantune learns a byte-level BPE tokenizer from the training text, unless `vectors` makes each word one token.
    """

    vocab_size: int = Field(5000, ge=SPECIAL_TOKENS + 256)
    """The size of the vocabulary, which little text may not fill.

    For BPE it counts the 256 bytes and four special tokens. With learned word vectors it counts the commonest words
    that occur at least twice. With given vectors, the model keeps this many of the file's first words, and all training
    words.
    """
    split: Literal["words", "whitespace"] = "words"
    """How text is cut before it is tokenized.

    With `words`, punctuation is split off and answers are whole words. With `whitespace`, an answer may begin and end
    at any token.
    """
    lowercase: bool = True
    """Whether text is put in lower case. Given word vectors ignore this."""


class WordConfig(Settings):
    """The settings of a model that reads whole words through word vectors.

    A vector file has a word and then its numbers on each line, as GloVe and the text forms of fastText and word2vec do.
    It may be UTF-8, UTF-16 or UTF-32, and gzipped or zipped. Name one file of an archive as
    `glove.6B.zip/glove.6B.100d.txt`. Of a word that is given twice, the first counts. Given vectors stay frozen. Words
    are looked up as written, in lower case, capitalised and in upper case, and a trial fails if under 2% of the
    training text is found.
    """

    vectors: str | None = Field(None, min_length=1)
    """`learned`, the path of a vector file, or a GloVe name. Null means BPE, which BiDAF cannot use.

    `glove.6B.50d`, `glove.6B.100d`, `glove.6B.200d`, `glove.6B.300d`, `glove.42B.300d` and `glove.840B.300d` are
    downloaded from `stanfordnlp/glove` on the hub, in archives of 1 to 2 GB. GloVe is by Pennington, Socher and
    Manning, under the PDDL. `NAME or learned` falls back to learned vectors if the download fails.
    """
    vector_width: int = Field(100, ge=1)
    """The width of a word vector."""
