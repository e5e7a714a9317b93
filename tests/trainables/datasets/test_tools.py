"""Annotation tools' exports, other names for fields, and what a whole file does in its own way."""

import json
from pathlib import Path

import openpyxl
import pytest

from tests.support.data_writers import Row, table
from tests.support.helpers import qa, squad, write_json
from trainables.core.errors import InputError
from trainables.datasets.options import ReadOptions
from trainables.datasets.readers.reading import read_split

CASES = Path(__file__).with_name("cases")
HEADER = ["context", "question", "answer"]


def spans(split):
    return [split.contexts[q.context].text[q.start : q.end] if q.answers else None for q in split.questions]


def scores(cli, data, predictions, *options):
    status, out, err = cli("evaluate", data, predictions, "--json", *options)
    assert status == 0, err
    return json.loads(out), err


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("label-studio.json", ["forty", "rye", None, "Tuesdays"]),
        ("label-studio-min.json", ["forty", "rye", None, "Tuesdays"]),
        ("label-studio-min-context.json", ["forty", "rye", None, "Tuesdays"]),
        ("label-studio.csv", ["forty", "rye", None, "Tuesdays"]),
        ("workbook.xlsx", ["forty", "rye", None, "Tuesdays"]),
        ("quac.json", ["forty", "rye", None, "Tuesdays"]),
        ("answer-not-found.csv", ["smoky and strong", None, None]),
        ("cmrc-names.json", ["九点", "黑麦"]),
        ("paragraphs-object.json", ["forty", "rye"]),
        ("not-given.json", [None, "forty"]),
    ],
)
def test_an_export_gives_its_answers(name, expected):
    assert spans(read_split(CASES / name)) == expected


@pytest.mark.parametrize(
    ("name", "question", "start", "notes"),
    [
        ("label-studio-start.csv", "1", 82, []),
        ("start-column.csv", "row-0", 52, []),
        ("emoji.json", "b", 13, ["offsets_in_utf16"]),
        ("crlf.json", "a", 876, ["offsets_without_cr"]),
    ],
)
def test_an_answer_that_occurs_twice_is_found_where_the_file_means_it(name, question, start, notes):
    split = read_split(CASES / name)
    assert {q.id: q.start for q in split.questions}[question] == start
    assert list(split.notes) == notes


@pytest.mark.parametrize(
    ("before", "count", "note"),
    [
        ("é" * 9, lambda text: len(text.encode()), "offsets_in_bytes"),
        ("a\n" * 9, lambda text: len(text.replace("\n", "\r\n")), "offsets_with_cr"),
        ("Kim and  Lee", lambda text: len(text.split()), "offsets_in_words"),
    ],
)
def test_offsets_in_bytes_words_or_with_windows_line_ends_are_converted(tmp_path, before, count, note):
    before += " "
    (tmp_path / "d.csv").write_text(table([Row("a", f"{before}Kim saw Kim", "Who saw?", "Kim", count(before))]))
    split = read_split(tmp_path / "d.csv")
    assert (split.questions[0].start, split.notes) == (len(before), {note: 1})


def test_one_slip_does_not_change_how_a_files_offsets_are_counted(tmp_path):
    context = "😀 one two three"
    asked = [qa(1, "one", 2), qa(2, "two", 6), qa(3, "three", 11)]
    split = read_split(write_json(tmp_path / "d.json", squad(("T", context, asked))))
    assert (spans(split), split.notes, split.repaired) == (["one", "two", "three"], {}, {"3"})


def test_a_marker_is_cut_from_the_contexts_and_may_be_predicted(cli, tmp_path):
    assert not any("CANNOT" in context.text for context in read_split(CASES / "quac.json").contexts)
    found, err = scores(cli, CASES / "quac.json", CASES / "quac.predictions.json")
    assert found["f1"] == 100
    assert "the marker that ends the contexts: 1" in err
    marked = json.loads((CASES / "quac.predictions.json").read_text()) | {"C2_q#2": "CANNOTANSWER"}
    assert scores(cli, CASES / "quac.json", write_json(tmp_path / "p.json", marked))[0]["f1"] == 100


@pytest.mark.parametrize(("ending", "expected"), [("[NO_ANSWER]", None), ("NOTHING", None), ("Paris", "Paris")])
def test_any_marker_counts_but_a_shared_last_word_does_not(tmp_path, ending, expected):
    (tmp_path / "d.csv").write_text(f"context,question,answer\nred {ending},Q,red\nblue {ending},Q,{ending}\n")
    assert spans(read_split(tmp_path / "d.csv")) == ["red", expected]


@pytest.mark.parametrize(
    ("gap", "ending", "notes"),
    [
        (" ", "No answer.", {"marked_unanswerable": 1}),
        (".", "[no answer]", {"marked_unanswerable": 1}),
        ("。", "无法回答", {"marked_unanswerable": 1}),
        (" ", "inget svar", {"answers_at_the_end": 1}),
        (" yes ", "no", {"answers_at_the_end": 1}),
    ],
)
def test_an_answer_that_ends_every_context_is_a_marker_or_is_warned_of(tmp_path, gap, ending, notes):
    rows = [(f"red{gap}{ending}", "Q", "red"), (f"blue{gap}{ending}", "Q", ending)]
    (tmp_path / "d.csv").write_text(table(rows, HEADER))
    split = read_split(tmp_path / "d.csv")
    assert (split.notes, not split.questions[1].answers) == (notes, "marked_unanswerable" in notes)


@pytest.mark.parametrize("answer", ["CANNOTANSWER", "N/A"])
def test_a_placeholder_agrees_with_is_impossible(tmp_path, answer):
    (tmp_path / "d.csv").write_text(f"context,question,answer,is_impossible\nx CANNOTANSWER,Q,{answer},TRUE\n")
    assert spans(read_split(tmp_path / "d.csv")) == [None]


def test_offsets_under_an_unknown_name_are_asked_for_where_they_matter(cli, tmp_path):
    (tmp_path / "d.csv").write_text("context,question,answer,begin\ntea or tea,Q,tea,7\nart party,Q,art,0\n")
    assert "placed by the question's words: 1. If the file has offsets" in cli("data", tmp_path / "d.csv")[1]
    assert read_split(tmp_path / "d.csv", reading=ReadOptions.parse(["answer_start=begin"])).notes == {}


def test_the_marker_wins_where_half_of_the_annotators_gave_it(tmp_path):
    marker = "CANNOTANSWER"
    rows = [{"context": f"a b {marker}", "question": "Q", "answers": [marker, *more]} for more in (["a"], ["a", "b"])]
    assert [q.answers for q in read_split(write_json(tmp_path / "d.json", rows)).questions] == [(), ("a", "b")]


def test_label_studio_joins_annotators_and_skips_what_nobody_annotated(tmp_path):
    def annotation(*values, **more):
        return {"result": [{"from_name": "label", "value": value} for value in values], **more}

    data = {"text": "red\nfox den", "question": "Q"}
    first, second = {"start": 0, "end": 7, "text": "red\\nfox"}, {"start": 8, "end": 11}
    tasks = [
        {"id": 1, "data": data, "annotations": [annotation(first), annotation(second), annotation()]},
        {"id": 2, "data": data, "annotations": [annotation(was_cancelled=True)]},
        {"id": 3, "data": data, "annotations": []},
    ]
    split = read_split(write_json(tmp_path / "d.json", tasks))
    assert [q.answers for q in split.questions] == [("red\nfox", "den")]
    assert split.notes == {"unannotated_tasks": 2, "disputed_answers": 1, "joined_rows": 2}
    assert [q.id for q in read_split(tmp_path / "d.json", with_answers=False).questions] == ["1", "2", "3"]


def test_label_studio_takes_a_typed_question_and_skips_an_imported_answer_that_is_not_marked(tmp_path):
    typed = {"from_name": "question", "value": {"text": ["Which?"]}}
    marked = {"from_name": "answer", "value": {"start": 0, "end": 3}}
    data = {"text": "red fox", "answer": "fox"}
    results = enumerate(([typed, marked], [typed]))
    tasks = [{"id": number, "data": data, "annotations": [{"result": result}]} for number, result in results]
    split = read_split(write_json(tmp_path / "d.json", tasks))
    assert (split.questions[0].text, spans(split), split.notes) == ("Which?", ["red"], {"unmarked_tasks": 1})
    assert spans(read_split(tmp_path / "d.json", reading=ReadOptions.parse(["answer=answer"]))) == ["red", "fox"]


@pytest.mark.parametrize(("imported", "expected"), [("red", "red"), ([], None)])
def test_label_studios_short_export_takes_the_marked_span_before_an_imported_answer(tmp_path, imported, expected):
    row = {"text": "red fox", "question": "Q", "answers": imported, "label": [{"start": 4, "end": 7}]}
    path = write_json(tmp_path / "d.json", [row | {"annotator": 1, "annotation_id": 1}])
    assert spans(read_split(path)) == ["fox"]
    assert spans(read_split(path, reading=ReadOptions.parse(["answer=answers"]))) == [expected]


def test_label_studios_spans_may_be_written_as_pandas_does(tmp_path):
    row = ("red fox", "Q", str([{"start": 4, "end": 7, "text": "fox"}]), 1, 1)
    (tmp_path / "d.csv").write_text(table([row], ("text", "question", "label", "annotator", "annotation_id")))
    assert spans(read_split(tmp_path / "d.csv")) == ["fox"]


def test_a_retrieved_passage_holds_an_answer_only_as_whole_words(tmp_path):
    entry = {"question": "Q", "answers": ["art", " "], "ctxs": [{"text": "a party"}, {"text": "modern Art"}]}
    assert spans(read_split(write_json(tmp_path / "d.json", [entry]))) == [None, "Art"]


def test_dpr_asks_a_question_of_each_of_its_passages(tmp_path):
    fox, owl = {"title": "Fox", "text": "a red fox"}, {"title": "Owl", "text": "a grey owl"}
    asked = {"question": "Q", "answers": ["crimson", "red"]}
    entries = [
        asked | {"ctxs": [owl | {"has_answer": False}, fox | {"has_answer": True}, owl, fox]},
        asked | {"positive_ctxs": [fox], "negative_ctxs": [], "hard_negative_ctxs": [owl]},
        asked | {"positive_ctxs": []},
    ]
    split = read_split(write_json(tmp_path / "d.json", entries))
    assert spans(split) == [None, "red", None, "red", "red", None]
    assert split.notes == {"retrieved_passages": 6, "questions_without_passage": 1}


def workbook(path, merged="", **sheets):
    """A cell is a value, or a value and its number format."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "Hidden" else "visible"
        for row, cells in enumerate(rows, start=1):
            for column, cell in enumerate(cells, start=1):
                value, number_format = cell if isinstance(cell, tuple) else (cell, "General")
                sheet.cell(row, column, value).number_format = number_format
        if merged and name == "Data":
            sheet.merge_cells(merged)
    book.save(path)
    return path


REVIEWS = [{"review": "tea or tea", "context": "shop", "question": "Q", "spans": "tea", "at": "(7, 10)"}]
COLUMNS = ["context=review", "answer=spans", "answer_start=at"]


@pytest.mark.parametrize("name", ["rows.json", "columns.json", "d.csv", "d.parquet", "d.xlsx"])
def test_columns_may_have_any_names(tmp_path, name):
    import pyarrow as pa
    import pyarrow.parquet as pq

    path, rows = tmp_path / name, [list(REVIEWS[0]), list(REVIEWS[0].values())]
    {
        "rows.json": lambda: write_json(path, REVIEWS),
        "columns.json": lambda: write_json(path, pa.Table.from_pylist(REVIEWS).to_pydict()),
        "d.csv": lambda: path.write_text(table(rows[1:], rows[0])),
        "d.parquet": lambda: pq.write_table(pa.Table.from_pylist(REVIEWS), path),
        "d.xlsx": lambda: workbook(path, Data=rows),
    }[name]()
    split = read_split(path, reading=ReadOptions.parse(COLUMNS))
    assert (split.contexts[0].text, split.questions[0].start, split.repaired) == ("tea or tea", 7, set())
    with pytest.raises(InputError, match="--column answer=NAME"):
        read_split(path)
    with pytest.raises(InputError, match="no field 'titel', which --column names"):
        read_split(path, reading=ReadOptions.parse([*COLUMNS, "title=titel"]))


def test_a_column_that_only_looks_like_a_field_can_be_switched_off(tmp_path):
    (tmp_path / "d.csv").write_text("context,question,answer,start\nx,Q,x,Monday\n")
    with pytest.raises(InputError, match="--column answer_start="):
        read_split(tmp_path / "d.csv")
    assert spans(read_split(tmp_path / "d.csv", reading=ReadOptions.parse(["answer_start="]))) == ["x"]


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ("--column=context", "write FIELD=NAME"),
        ("--column=contxt=a", "Did you mean 'context'"),
        ("--encoding=base64", "unknown"),
        ("--shares=80,30,10", "add up to 100"),
        ("--shares=90,0,10", "Only test may be 0"),
        ("--shares=nan,1", "add up to 100"),
    ],
)
def test_a_wrong_option_is_refused(cli, option, expected):
    status, _, err = cli("data", "sample", option)
    assert status == 2
    assert expected in err


def test_the_options_survive_storing_and_a_command_line():
    from pipeline.cli import build_parser
    from pipeline.cli.options import reading_from

    reading = ReadOptions.parse({"context": "a=b"}, "Latin-1", "70/15/15")
    assert reading == ReadOptions((("context", "a=b"),), "iso8859-1", (0.7, 0.15, 0.15))
    assert ReadOptions.from_stored(json.loads(json.dumps(reading.to_stored()))) == reading
    assert reading_from(build_parser().parse_args(["data", "d", *reading.arguments()])) == reading


def test_predictions_in_a_code_page_are_read_and_it_is_named(cli):
    found, err = scores(cli, CASES / "turkish.csv", CASES / "turkish.cp1254.predictions.json")
    assert found["f1"] == 100
    assert "turkish.cp1254.predictions.json: not Unicode, so read as Windows code page 1254" in err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_named_code_page_leaves_the_unicode_file_beside_it_alone(cli, tmp_path, encoding):
    (tmp_path / "d.csv").write_text((CASES / "turkish.csv").read_text("utf-8"), encoding)
    found, err = scores(cli, tmp_path / "d.csv", CASES / "turkish.cp1254.predictions.json", "--encoding=cp1254")
    assert (found["f1"], "code page" in err) == (100, False)


def test_a_search_files_guessed_code_page_is_named(cli, tmp_path):
    (tmp_path / "s.yaml").write_text("description: ¿Dónde? São João, l\u2019été à Zürich\n", "cp1252")
    warning = "s.yaml: not Unicode, so read as Windows code page 1252. If that is wrong, save it as UTF-8.\n"
    assert cli("train", "s.yaml", "--scale", "cpu")[2].count(warning) == 1


def test_a_named_encoding_is_used_and_held_to(tmp_path):
    (tmp_path / "d.csv").write_bytes("context,question,answer\ncafé,Q,café\n".encode("mac_roman"))
    split = read_split(tmp_path / "d.csv", reading=ReadOptions.parse(encoding="macroman"))
    assert (spans(split), split.notes) == (["café"], {})
    with pytest.raises(InputError, match="line 2: not UTF-8 text"):
        read_split(tmp_path / "d.csv", reading=ReadOptions.parse(encoding="utf8"))
