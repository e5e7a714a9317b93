import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from trainables.tokenization.tokenizers import HubTokenizer
from trainables.tokenization.trimming import trim_vocabulary

SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]


@pytest.fixture(scope="module")
def texts(sample):
    return [context.text for context in sample.split("train").contexts]


@pytest.fixture(scope="module", params=["BPE", "WordPiece", "Unigram"])
def tokenizer(request, texts):
    options = {"unk_token": "<unk>"} if request.param == "WordPiece" else {}
    pieces, training = Tokenizer(getattr(models, request.param)(**options)), {}
    pieces.pre_tokenizer, pieces.decoder = pre_tokenizers.Whitespace(), decoders.Fuse()
    if request.param == "BPE":
        pieces.pre_tokenizer, training = (
            pre_tokenizers.ByteLevel(),
            {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet()},
        )
    training |= {"unk_token": "<unk>"} if request.param == "Unigram" else {}
    trainer = getattr(trainers, f"{request.param.replace('BPE', 'Bpe')}Trainer")
    pieces.train_from_iterator(texts, trainer(vocab_size=900, special_tokens=SPECIAL, show_progress=False, **training))
    pieces.add_special_tokens(["[LATE]"])  # Its id is the last, and so has to move.
    marks = [("<s>", 0), ("[LATE]", pieces.token_to_id("[LATE]"))]
    pieces.post_processor = processors.TemplateProcessing("<s> $A [LATE]", "<s> $A [LATE] $B:1 [LATE]:1", marks)
    return HubTokenizer.around(pieces, 1)


def ids_of(tokenizer, texts):
    return tokenizer.encode(texts).tokens["id"]


def test_a_smaller_vocabulary_reads_any_text_by_smaller_pieces(tokenizer, texts):
    small, old = trim_vocabulary(tokenizer, texts[:1], 400)
    assert 400 <= small.size == len(old) < 410 < tokenizer.size
    assert all(small.pieces.id_to_token(new) == tokenizer.pieces.id_to_token(each) for new, each in enumerate(old))
    assert [old[each] for each in small.markers.closing] == list(tokenizer.markers.closing)
    before, after = ids_of(tokenizer, texts), ids_of(small, texts)
    assert len(after) > len(before)
    assert small.pieces.token_to_id("<unk>") not in after
    assert small.pieces.decode(after.tolist()).replace("##", "") == tokenizer.pieces.decode(before.tolist()).replace(
        "##", ""
    )


def test_by_default_more_pieces_stay_where_held_out_text_is_less_alike(tokenizer, texts):
    (alike, _), (unlike, old) = (trim_vocabulary(tokenizer, texts[:2], None, each) for each in (texts[:2], texts[9:]))
    assert alike.size < unlike.size <= tokenizer.size
    assert np.isin(ids_of(tokenizer, texts[9:]), old).mean() >= 0.99
