"""A tiny checkpoint of each common family of hub encoders, with the switches of its real configs and its tokenizer."""

import transformers
from tokenizers.pre_tokenizers import ByteLevel

from tests.support.jobs import save_reader

LIKE_BERT = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
LIKE_ROBERTA = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
LIKE_ALBERT = ["<pad>", "<unk>", "[CLS]", "[SEP]", "[MASK]"]
LIKE_BIGBIRD = ["<pad>", "<s>", "</s>", "<unk>", "[CLS]", "[SEP]", "[MASK]"]


def word_pieces(kind, specials, **options):
    return lambda words: kind(vocab={piece: at for at, piece in enumerate([*specials, *words])}, **options)


def unigrams(kind, specials):
    return lambda words: kind(vocab=[(piece, -1.0) for piece in (*specials, "▁", *(f"▁{each}" for each in words))])


def single_bytes(kind, specials):
    return lambda _: word_pieces(kind, specials, merges=[])(sorted(ByteLevel.alphabet()))


BERT = word_pieces(transformers.BertTokenizer, LIKE_BERT)
WITHOUT_SEGMENTS = word_pieces(transformers.DistilBertTokenizer, LIKE_BERT)
ROBERTA = single_bytes(transformers.RobertaTokenizer, LIKE_ROBERTA)
DEBERTA_V2 = unigrams(transformers.DebertaV2Tokenizer, LIKE_BERT)
OFFSET_POSITIONS = {"max_position_embeddings": 514, "type_vocab_size": 1}
# The spans of relative positions, local windows and blocks are cut down, so that a short text exceeds them.
RELATIVE = {"relative_attention": True, "pos_att_type": ["c2p", "p2c"], "position_biased_input": False}
BUCKETS = RELATIVE | {"position_buckets": 16, "norm_rel_ebd": "layer_norm", "share_att_key": True}

FAMILIES = {
    "BERT": ("bert", BERT, {}),
    "RoBERTa": ("roberta", ROBERTA, OFFSET_POSITIONS),
    "XLM-R": ("xlm-roberta", unigrams(transformers.XLMRobertaTokenizer, LIKE_ROBERTA), OFFSET_POSITIONS),
    "DistilBERT": ("distilbert", WITHOUT_SEGMENTS, {"hidden_dim": 32}),
    "ALBERT": ("albert", unigrams(transformers.AlbertTokenizer, LIKE_ALBERT), {"embedding_size": 8}),
    "ELECTRA": ("electra", BERT, {"embedding_size": 8}),
    "DeBERTa-v1": (
        "deberta",
        single_bytes(transformers.DebertaTokenizer, LIKE_BERT),
        RELATIVE | {"max_relative_positions": 48},
    ),
    "DeBERTa-v2": ("deberta-v2", DEBERTA_V2, BUCKETS | {"conv_kernel_size": 3, "conv_act": "gelu"}),
    "DeBERTa-v3": ("deberta-v2", DEBERTA_V2, BUCKETS),
    "MPNet": (
        "mpnet",
        word_pieces(transformers.MPNetTokenizer, ["<s>", "<pad>", "</s>", "[UNK]", "<mask>"]),
        {"max_position_embeddings": 514},
    ),
    "ModernBERT": (
        "modernbert",
        WITHOUT_SEGMENTS,
        {"local_attention": 8, "max_position_embeddings": 512, "bos_token_id": 2, "cls_token_id": 2, "eos_token_id": 3},
    ),
    "Longformer": ("longformer", ROBERTA, OFFSET_POSITIONS | {"attention_window": [8, 16, 32]}),
    "BigBird": (
        "big_bird",
        unigrams(transformers.BigBirdTokenizer, LIKE_BIGBIRD),
        {"block_size": 4, "num_random_blocks": 1, "max_position_embeddings": 512},
    ),
}


def save_family(name, folder, words):
    """Saves a reader of three layers that reads at most 512 tokens."""
    kind, make_tokenizer, changes = FAMILIES[name]
    tokenizer = make_tokenizer(words)
    markers = {"pad_token_id": tokenizer.pad_token_id, "sep_token_id": tokenizer.sep_token_id}
    return save_reader(folder, tokenizer, kind, **markers | changes)
