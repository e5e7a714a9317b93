"""Every format, clean and as people save it. The sentences here are model-written."""

import bz2
import gzip
import lzma
from contextlib import suppress

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support.data_writers import WRITERS, Row, table
from tests.support.helpers import qa, write_json
from trainables.core.errors import InputError
from trainables.datasets.readers.reading import read_split

CAFE = 'The café is red;\nits "naïve" sign, red too, costs 3 €.'
ROWS = [Row("7", CAFE, "What colour?", "red", 35), Row("007", CAFE, "Whose?"), Row("c", "In 1920.", "When?", "1920", 3)]
CSV = table(ROWS)

word = st.text(st.characters(exclude_categories=["Cs", "Z", "Cc"]), min_size=1, max_size=4) | st.sampled_from(
    ['"', "'", ",", ";", "\\", "[]x", "['a']", "array(", "null", "黑豹", "context"]
)


@st.composite
def rows(draw):
    made = []
    for number in range(draw(st.integers(1, 3))):
        words = draw(st.lists(word, min_size=1, max_size=6))
        gap, first = draw(st.sampled_from([" ", "\n", "\t", "\u2028"])), draw(st.integers(0, len(words)))
        answer = gap.join(words[first : first + 2])
        start = len(gap.join([*words[:first], ""])) if answer else None
        words += ["."] * bool(number)  # An answer such as "null" that ends every context would be a marker.
        made.append(Row(f"q{number}", gap.join(words), f"{draw(word)}?", answer, start))
    return made


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")

    def read(content, name="d.csv"):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_split(folder / name)

    return read


def rows_of(split):
    return [
        Row(q.id, split.contexts[q.context].text, q.text, *((q.answers[0], q.start) if q.answers else ()))
        for q in split.questions
    ]


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=25)
@given(
    rows=rows(),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    is_packed=st.booleans(),
)
@example(rows=[Row("q0", "0 []", "0?", "[]", 2)], encoding="utf-8", line_end="\n", is_packed=False)
def test_what_is_written_is_read_back(read, name, rows, encoding, line_end, is_packed):
    content = WRITERS[name](rows)
    if isinstance(content, str):
        content = content.replace("\n", line_end).encode(encoding)
    split = read(gzip.compress(content), f"{name}.gz") if is_packed else read(content, name)
    assert (rows_of(split), split.repaired) == (rows, set())


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=40)
@given(at=st.floats(0, 1), removed=st.integers(0, 9), added=st.binary(max_size=3) | st.sampled_from([b'"', b"[", b"0"]))
def test_a_damaged_file_is_refused_or_gives_sound_spans(read, name, at, removed, added):
    content = WRITERS[name](ROWS)
    content = content.encode() if isinstance(content, str) else content
    cut = int(at * len(content))
    with suppress(InputError):
        split = read(content[:cut] + added + content[cut + removed :], name)
        for q in (q for q in split.questions if q.answers and q.trainable):
            assert 0 <= q.start < q.end <= len(split.contexts[q.context].text)


KEYS = ["data", "paragraphs", "qas", "context", "question", "answers", "text", "answer_start", "detected_answers", "id"]
KEYS += ["label", "spans", "start", "end", "meta", "fields", "responses", "value", "_server_id", "answer.responses"]
any_json = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "x", "['x", "[1 2]"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from([*KEYS, "rows"]), inner, max_size=3),
    max_leaves=6,
)


@given(changes=st.dictionaries(st.sampled_from([*KEYS, "is_impossible", "title"]), any_json, min_size=1, max_size=2))
def test_any_value_in_any_field_is_read_or_refused_with_the_file(tmp_path_factory, changes):
    path = tmp_path_factory.getbasetemp() / "any.json"
    try:
        split = read_split(write_json(path, [{"context": "x y", **qa("a", "x", 0), **changes}]))
    except InputError as error:
        assert str(error).startswith(str(path))
    else:
        assert all(isinstance(answer, str) for q in split.questions for answer in q.answers)


@given(shift=st.integers(-40, 40), gap=st.sampled_from([" ", "  ", "\n", "\u00a0", ""]))
def test_an_offset_that_is_a_little_off_is_repaired_and_counted(read, shift, gap):
    context = "red fox " + "and so on " * 20 + "a red fox " + "and so on " * 20 + "red fox"
    split = read(table([Row("a", context, "Q", f"red{gap}fox", 210 + shift)]))
    assert (split.questions[0].start, split.questions[0].end) == (210, 217)
    assert bool(split.repaired) == ((shift, gap) != (0, " "))


@pytest.mark.parametrize(
    ("content", "notes"),
    [
        (CSV.encode("cp1252"), {"code_page": 1252}),
        (f"Questions, context and all\n\n{CSV}", {"skipped_rows": 1}),
        ("sep=;\n" + table(ROWS, delimiter=";"), {"skipped_rows": 1}),
        (table(ROWS[:1]) + table(ROWS[1:]), {"skipped_rows": 1}),
        (f"\ufeff{table(ROWS[:1])}\ufeff{table(ROWS[1:])}", {"skipped_rows": 1}),
        (table([(), ROWS[0], ("",) * 5, (" ",), *ROWS[1:], ()]), {}),
        (table([(*row, "") for row in ROWS]), {}),
        (table([(n, *row) for n, row in enumerate(ROWS)], ("", *Row._fields[:4], "answer_start")), {}),
        (table([row._replace(start=-1 if row.start is None else float(row.start)) for row in ROWS]), {}),
        (
            table([(*r, "FALSE" if r.answer else "Yes") for r in ROWS], (*CSV.split()[0].split(","), "Is Impossible")),
            {},
        ),
    ],
    ids=["windows", "title", "sep", "joined", "joined marks", "empty rows", "empty column", "index", "floats", "flags"],
)
def test_a_table_as_people_save_it_equals_the_clean_one(read, content, notes):
    split = read(content)
    assert (rows_of(split), split.repaired, split.notes) == (ROWS, set(), notes)


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "¿Dónde? São João, l\u2019été à Zürich"),
        ("cp1250", "Warszawa leży nad Wisłą i była stolicą państwa, gdy król przeniósł tam swój dwór"),
        ("cp1251", "Москва стоит на реке и является столицей России"),
        ("cp932", "東京は日本の首都であり、人口が最も多い都市です。"),
        ("gbk", "北京是中国的首都。它也是一座历史悠久的城市。"),
    ],
)
def test_a_windows_encoding_is_found_and_named(read, encoding, text):
    split = read(table([Row("a", "plain words", "Q"), Row("b", text, "Q")]).encode(encoding))
    assert split.contexts[1].text == text
    assert split.notes == {"code_page": 936 if encoding == "gbk" else int(encoding[2:])}


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_far_into_a_file(read, encoding):
    content = table([Row("a", "plain words " * 50_000, "Q"), Row("b", CAFE, "Q")]).encode(encoding)
    assert read(content).contexts[1].text == CAFE


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('context, question, answer\n"a, b", Q, b\n', Row("row-0", "a, b", "Q", "b", 3)),
        ('context\tquestion\tanswer\n"Hi" he said\tQ\the\n', Row("row-0", '"Hi" he said', "Q", "he", 5)),
        ("id,context,question,answer\n7.0,x 1,Q,1\n", Row("7", "x 1", "Q", "1", 2)),
        ("context,question,answers\nab a b,Q,['a' 'b']\n", Row("row-0", "ab a b", "Q", "a", 3)),
        ('{"id": 7, "context": "in 1920", "question": "Q", "answer": 1920}', Row("7", "in 1920", "Q", "1920", 3)),
    ],
)
def test_ids_and_offsets_may_be_missing_or_numbers(read, content, expected):
    assert rows_of(read(content)) == [expected]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("contxt;question;answer\nx;Q;x\n", "row 1: no 'context' column among 'contxt', 'question', 'answer'. Is"),
        ("context,question,answer,Answer\nx,Q,x,y\n", "row 1: 'answer' and 'Answer' name the same thing"),
        ("context,question,answer\nx,Q,x\nx, y,Q,\n", "row 3: has 4 cells, and the header has 3"),
        ('context,question,answer\n"x\ny",Q,x\nx,Q\n', "row 3 (line 4): has 2 cells"),
        ('context,question,answer\n"x,Q,x\nx,Q,x\n', "row 2: a quotation mark is not closed"),
        ("id,context,question,answer\n1,x,,x\n", "row 2: 'question' is empty, and no other question is left"),
        ("context,question,answer,answer_start\nx,Q,x,1.000\n", "row 2: 'answer_start' is '1.000'"),
        ("context,question,answers\nx,Q,{'text': [\n", "a broken list or object"),
    ],
)  # fmt: skip
def test_an_ambiguous_table_is_refused_with_its_row_and_the_cause(read, content, expected):
    with pytest.raises(InputError, match=r"d\.csv, row") as raised:
        read(content)
    assert expected in str(raised.value)


@pytest.mark.parametrize(
    ("context", "answer", "start", "expected", "notes"),
    [
        ("x = []", "[]", 4, ("[]",), {}),
        ("x = []", '["[]"]', "", ("[]",), {}),
        ("x = []", "[]", "[]", (), {}),
        ("x = 1", "[]", 0, (), {}),
    ],
)
def test_empty_brackets_are_text_only_where_the_file_says_so(read, context, answer, start, expected, notes):
    split = read(table([("a", context, "Q", answer, start)]))
    assert (split.questions[0].answers, split.notes) == (expected, notes)


def test_a_haystack_question_asked_of_every_document_gets_an_id_for_each(read, tmp_path):
    articles = [{"paragraphs": [{"context": c, "document_id": n, "qas": [qa(5)]}]} for n, c in enumerate("xy")]
    split = read_split(write_json(tmp_path / "d.json", {"data": articles}))
    assert ([q.id for q in split.questions], split.notes) == (["5", "5/1"], {"repeated_ids": 1})
    split = read("document_id,question_id,text,answer_start,question,context\n0,5,x,0,Q,x\n1,5,y,0,Q,y\n")
    assert ([q.id for q in split.questions], split.notes) == (["5", "5/1"], {"repeated_ids": 1})


def test_mrqa_is_scored_on_its_answers_and_trained_on_its_span(tmp_path):
    record = {"qid": "a", "question": "Q", "answers": ["The Fox", "Vulpes"]}
    record["detected_answers"] = [{"text": "fox", "char_spans": [[8, 10]]}]
    split = read_split(write_json(tmp_path / "d.jsonl", {"context": "fox and FOX", "qas": [record]}))
    (question,) = split.questions
    assert (question.answers, question.start, question.end, split.repaired) == (("The Fox", "Vulpes"), 8, 11, set())


def test_stray_quotation_marks_in_a_tsv_swallow_no_rows(read):
    split = read('context\tquestion\tanswer\n"Big man\tWho?\tman\nA fox\tWhat?\tfox\nHe is 6"\tHow tall?\t6\n')
    assert [context.text for context in split.contexts] == ['"Big man', "A fox", 'He is 6"']


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (bz2.compress(b"{}"), "packed with bzip2"),
        (lzma.compress(b"{}"), "packed with xz"),
        (b"\x28\xb5\x2f\xfd\x04\x58", "packed with zstd"),
        (b"\xff\xff\xff\xff\x10\x03\0\0", "an Arrow file"),
        ("\n<!DOCTYPE html>\n<html>", "a web page"),
        ('{"data": [{"title": "Tid', "ends too early"),
        ('{"data": [\n', "ends too early"),
        ('[{"header": "FAQ", "Frage": "Q"}, {"context": "x", "question": "Q", "answer": "x"}]', "among the keys"),
    ],
    ids=["bzip2", "xz", "zstd", "arrow", "html", "cut in a text", "cut in a list", "a header beside other keys"],
)
def test_a_file_that_is_not_the_data_is_refused_as_what_it_is(read, content, expected):
    with pytest.raises(InputError, match=expected):
        read(content, "d.json")
