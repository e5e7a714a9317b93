"""Words, sentences and scores in any script and layout. The sentences here are model-written."""

import json
from itertools import pairwise

import numpy as np
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from tests.trainables.datasets.test_tools import CASES
from trainables.batching.corpus import load_tokenizer
from trainables.batching.encoded import EncodedSplit
from trainables.batching.ranking import sentence_starts
from trainables.datasets.examples import Context, Question, Split
from trainables.extending import answer_metrics
from trainables.scoring.metrics import judge
from trainables.tokenization.config import TokenizerConfig
from trainables.tokenization.tokenizers import HubTokenizer, Tokenizer, WordTokenizer
from trainables.tokenization.tokens import Markers
from trainables.tokenization.words import LONGEST_SENTENCE, sentence_offsets, word_spans

ANSWERS = {
    "korean": ("그 화가는 부산에서 태어났다.", "부산"),
    "thai": ("😀 หมอคนนี้เกิดที่ระยองเมื่อปี 1967", "ระยอง"),
    "lao": ("ຂ້ອຍໄປຕະຫຼາດມື້ນີ້", "ຕະຫຼາດ"),
    "khmer": ("ខ្ញុំទៅផ្សារថ្ងៃនេះ។", "ផ្សារ"),
    "burmese": ("ကျွန်တော်ကျောင်းသွားတယ်။", "ကျောင်း"),
}


def by_bytes(*_):
    """A hub tokenizer that has no piece of more than a byte."""
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    pieces = tokenizers.Tokenizer(tokenizers.models.BPE({each: n for n, each in enumerate(sorted(alphabet))}, []))
    pieces.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    return HubTokenizer(pieces, Markers())


LEARNERS = pytest.mark.parametrize("learn", [Tokenizer.learn, WordTokenizer.learn, by_bytes])


def label_of(tokenizer, context, answer):
    start = context.index(answer)
    split = Split([Context("", context)], [Question("a", "?", 0, (answer,), start, start + len(answer))])
    data = EncodedSplit.encode(split, tokenizer)
    (label,), tokens = data.labels, data.texts[1]
    return context[tokens["start"][label["first"]] : tokens["end"][label["last"]]], label["widened"]


@LEARNERS
@pytest.mark.parametrize("language", ANSWERS)
def test_an_answer_is_a_span_also_after_saving_and_older_tokenizers_keep_their_words(tmp_path, learn, language):
    context, answer = ANSWERS[language]
    learn(TokenizerConfig(), [context], []).save(tmp_path)
    assert label_of(load_tokenizer(tmp_path), context, answer) == (answer, False)

    record = json.loads((tmp_path / "words.json").read_text())
    del record.get("config", record)["segmentation"]
    (tmp_path / "words.json").write_text(json.dumps(record))
    label, widened = label_of(load_tokenizer(tmp_path), context, answer)
    assert widened
    assert label.strip("។။") in context.replace("។", "").replace("။", "").split()


@LEARNERS
@pytest.mark.parametrize(
    "sentences",
    [
        ["- red fox\n", "- grey owl\r\n\r\n", "* a cat"],
        ["fox\tred\n", "owl\tgrey"],
        [
            "It rained. ",
            "The road that we took over the hills to the old\nmill was wet all the long way down the dale to\nYork",
        ],
        ["He won.[1] ", "She lost.[2][3] ", "Dr. Kim left at 3.5 hours."],
        ["it rained. ", "we left the u.s. army. ", "why? ", "no idea"],
        ["😀😀 It rained. ", "The road that we took over the hills to the old\nmill was wet.\n", "Then go"],
        ["هل هو هنا؟ ", "نعم هو هنا"],
        ["यह घर है। ", "वह बड़ा है।"],
        ["그는 갔다. ", "나는 왔다."],
        ["ខ្ញុំទៅផ្សារ។ ", "គាត់នៅផ្ទះ។"],
        ["ကျွန်တော်သွားတယ်။ ", "သူနေတယ်။"],
        ["ฉันไปตลาด\n", "เขาอยู่บ้าน"],
    ],
    ids=range(12),
)
def test_sentences_end_in_any_layout_and_script(learn, sentences):
    text = "".join(sentences)
    tokens = learn(TokenizerConfig(), [text], []).encode(["Other. Text", text])[1]
    edges = [0, *tokens["start"][sentence_starts(tokens)], len(text)]
    assert [text[start:end].strip() for start, end in pairwise(edges)] == [each.strip() for each in sentences]


@LEARNERS
def test_a_tables_row_is_one_sentence_and_its_cells_are_spans(learn):
    text = "| fox | It is red. |\r\n| owl | grey |"
    tokenizer = learn(TokenizerConfig(), [text], [])
    tokens = tokenizer.encode([text])[0]
    assert [text[at:].strip("\r\n| ") for at in tokens["start"][sentence_starts(tokens)]] == ["owl | grey"]
    assert label_of(tokenizer, text, "grey") == ("grey", False)


@pytest.mark.parametrize(("segmentation", "is_prose"), [("unicode", True), ("basic", False)])
def test_our_own_models_read_a_tables_row_as_prose(segmentation, is_prose):
    tokenizer = Tokenizer.learn(TokenizerConfig(segmentation=segmentation), ["fox, red"], [])
    encoded = tokenizer.encode(["| fox | red |", "fox, red"])
    assert (encoded[0]["id"].tolist() == encoded[1]["id"].tolist()) == is_prose


@pytest.mark.parametrize("text", ["and so on " * 500, "ฉันไปตลาด" * 500])
def test_text_without_stops_is_cut_into_passages(text):
    assert np.diff([*sentence_offsets(text), len(text)]).max() <= LONGEST_SENTENCE


@pytest.mark.parametrize("space", "\u00a0\u202f\u2009\u3000")
def test_any_space_may_stand_between_a_capital_and_a_stop(space):
    text = "Il pleut. Prenez la vitamine A . Elle est bonne."
    assert sentence_offsets(text.replace("A .", f"A{space}.")) == sentence_offsets(text)


def test_a_burmese_digit_beyond_16_bits_moves_no_word():
    text = "\U000116d0 ฉันไปตลาด"
    assert [text[start:end] for start, end in word_spans(text)] == ["\U000116d0", "ฉัน", "ไป", "ตลาด"]


@given(st.text(st.sampled_from([*'aB1. \n\r"(😀부\u1107\u116eกี่ផ្។北\u200b\u0301\x00']), max_size=30))
def test_words_cover_the_text_and_sentences_lie_in_order(text):
    assert "".join(text[start:end] for start, end in word_spans(text)) == "".join(text.split())
    starts = sentence_offsets(text)
    assert starts == sorted(set(starts))
    assert starts[-1] < max(1, len(text))


def test_korean_is_scored_by_character(cli):
    out = cli("evaluate", CASES / "korean-score.csv", CASES / "korean-score.predictions.json", "--json")[1]
    assert (json.loads(out)["f1"], json.loads(out)["em"]) == (pytest.approx(200 / 3), 0)
    assert judge("《부산》", ["부산"], ANSWERS["korean"][0]).em == 1
    assert judge("부산에서", ["부산"], ANSWERS["korean"][0], "basic").f1 == 0


def test_thai_is_scored_by_word_unless_english_only_quotes_it():
    assert judge("ที่ระยอง", ["ระยอง"], ANSWERS["thai"][0]).f1 == pytest.approx(2 / 3)
    assert judge("ที่ระยอง", ["ระยอง"], "The sign at the border says ที่ระยอง in red paint.").f1 == 0


def test_a_stage_of_ones_own_is_scored_in_the_language_of_the_context():
    split = Split([Context("", "She studied at 北京大学 for four years.")], [Question("a", "Where?", 0, ("北京大学",))])
    assert answer_metrics(split, [("北京", 1.0)])["f1"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["korean.csv", "thai.csv"])
def test_a_model_learns_answers_that_cut_a_spaced_word(cli, home, name):
    settings = ("--set=examples=1600", "--set=batch_size=16")
    status, out, err = cli("train", "transformer", f"--data={CASES / name}", "--scale=cpu", *settings, "--json")
    assert status == 0, err
    assert json.loads(out)["metrics"]["em"] >= 90
