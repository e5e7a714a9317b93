"""Workbooks as people keep them. The sentences are model-written, and LibreOffice saved the `kept` files."""

import datetime
import io
import json
import zipfile

import openpyxl
import pytest

from tests.trainables.datasets.test_tools import CASES, HEADER, spans, workbook
from trainables.core import files
from trainables.core.errors import InputError
from trainables.datasets.options import ReadOptions
from trainables.datasets.readers.reading import read_split
from trainables.datasets.sources import Source, find_source


def changed(path, part, old, new, **more):
    """The workbook with a piece of one part replaced, for what openpyxl does not write."""
    with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as before, zipfile.ZipFile(path, "w") as after:
        parts = {name: before.read(name).decode() for name in before.namelist()} | more
        assert old in parts[part]
        for name, text in parts.items():
            after.writestr(name, text.replace(old, new) if name == part else text)
    return path


def ods(path, rows):
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "table", "text")
    )
    table = f'<table:table table:name="Data">{ods_row(*HEADER)}{rows}</table:table>'
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("content.xml", f"<office:document-content {spaces}>{table}</office:document-content>")
    return path


def ods_row(*texts, repeats=1, last=""):
    cells = "".join(f"<table:table-cell><text:p>{text}</text:p></table:table-cell>" for text in texts)
    return f'<table:table-row table:number-rows-repeated="{repeats}">{cells}{last}</table:table-row>'


def test_a_workbook_as_people_keep_it(tmp_path):
    rows = [["My questions"], HEADER, ["Built in 1820 of brick", "When?", 1820], ["", "Of what?", "brick"]]
    sheets = {"Notes": [["Read me"]], "Data": rows, "More": [HEADER, ["x", "Q"]], "Hidden": [HEADER, ["y", "Q", "y"]]}
    split = read_split(workbook(tmp_path / "d.xlsx", "A3:A4", **sheets))
    assert spans(split) == ["1820", "brick", None]
    assert split.notes == {"skipped_rows": 1, "skipped_sheets": 1, "joined_sheets": 2, "hidden_sheets": 1}


@pytest.mark.parametrize(
    ("name", "first", "expected"),
    [
        ("typed.xlsx", 3, ["1,000", "5%", "3 May 2020", "9:30", "1887", "TRUE"]),
        ("typed-silent.xlsx", 0, ["100%", "50%", "3.10", "007"]),
    ],
)
def test_an_answer_is_the_text_that_its_cell_shows(name, first, expected):
    split, part = read_split(CASES / name), slice(first, first + len(expected))
    assert spans(split)[part] == expected
    assert [q.answers for q in split.questions[part]] == [(each,) for each in expected]


@pytest.mark.parametrize("suffix", ["xlsx", "xls", "ods"])
def test_every_kind_of_workbook_gives_the_same(suffix):
    split = read_split(CASES / f"kept.{suffix}")
    assert spans(split) == ["$20.00", "100%", "007", "3 May 2020", "9:30", None, "Ivo  Marsh", None]
    assert [context.text for context in split.contexts[1:]] == ["Forged by Ivo  Marsh.\nIt is black."]
    assert [(row.place[-5:], row.cause) for row in split.skipped] == [("ow 10", "'answers' holds the error #N/A")]
    assert split.notes == {"rows_with_errors": 1, "hidden_sheets": 1}


@pytest.mark.parametrize(
    ("value", "number_format", "context", "expected"),
    [
        (20, '"$"#,##0.00', "For 20 people it is $20.00 each", "$20.00"),
        (20, "_($* #,##0.00_)", "For 20 people it is $20.00 each", "$20.00"),
        (1234.5, "#,##0.00", "Es kostet 1.234,50 Euro", "1.234,50"),
        (2.5, "General", "Il pèse 2,5 kg", "2,5"),
        (0.025, "0.00%", "Up 2.5% a year", "2.5%"),
        (123456789012345, "General", "Order 123456789012345 is late", "123456789012345"),
        (datetime.date(2020, 5, 3), "mm-dd-yy", "Opened 5/3/2020", "5/3/2020"),
        (datetime.date(2020, 5, 3), "mm-dd-yy", "Am 03.05.2020 eröffnet", "03.05.2020"),
        (datetime.date(2020, 5, 3), "dd.mm.yy", "Am 03.05.20 eröffnet", "03.05.20"),
        (datetime.date(2020, 5, 3), "DD.MM.YY", "Am 03.05.20 eröffnet", "03.05.20"),
        (datetime.date(2020, 5, 3), "YYYY-MM-DD HH:MM:SS", "Opened on May 3, 2020", "May 3, 2020"),
        (datetime.date(2020, 5, 3), "d-mmm-yy", "Opened on May 3, 2020", "May 3, 2020"),
        (datetime.date(2020, 5, 1), "mmm-yy", "Opened in May 2020", "May 2020"),
        (1, "0%", "Only 1 grew", ""),
    ],
)
def test_a_number_or_a_date_is_found_as_its_context_writes_it(tmp_path, value, number_format, context, expected):
    path = workbook(tmp_path / "d.xlsx", Data=[HEADER, [context, "Q", (value, number_format)]])
    assert spans(read_split(path)) == [expected]


def test_an_offset_is_its_number_and_an_id_is_its_text(tmp_path):
    row = ["x " * 700, "Q", "x", (1200, "#,##0"), (7, "000")]
    (question,) = read_split(workbook(tmp_path / "d.xlsx", Data=[[*HEADER, "start", "id"], row])).questions
    assert (question.id, question.start) == ("007", 1200)


def test_a_formula_with_no_saved_value_is_skipped_with_the_cause(cli):
    found = json.loads(cli("data", CASES / "formula.xlsx", "--json")[1])
    assert (found["questions"], found["unanswerable"]) == (40, 0)
    assert [row["id"] for row in found["skipped"]] == ["row-0", "row-1"]
    printed = cli("data", CASES / "formula.xlsx")[1]
    assert "row 3: 'answers' holds a formula with no saved value" in printed
    assert "Open the workbook and save it again" in printed
    asked = read_split(CASES / "formula.xlsx", with_answers=False).questions
    assert [q.id for q in asked[2:]] == [q.id for q in read_split(CASES / "formula.xlsx").questions]


def test_a_formula_that_a_script_gave_a_zero_has_no_value(tmp_path):
    path = workbook(tmp_path / "d.xlsx", Data=[HEADER, ["0 or 1", "Q", "=1"], ["0 or 1", "R", 0]])
    changed(path, "xl/worksheets/sheet1.xml", "</f><v />", "</f><v>0</v>")
    assert (spans(read_split(path)), read_split(path).notes) == (["0"], {"unsaved_formulas": 1})


def test_an_error_skips_its_row_only_in_a_cell_that_the_question_needs(tmp_path):
    rows = [["x", "Q", "#NAME?"], ["#REF!", "Q", "x"], ["x", "Q", "x", "#VALUE!", "#REF!", "#DIV/0!"]]
    split = read_split(workbook(tmp_path / "d.xlsx", Data=[[*HEADER, "start", "id", "score"], *rows]))
    assert ([q.id for q in split.questions], spans(split), split.notes) == (["row-2"], ["x"], {"rows_with_errors": 2})


def test_an_error_is_the_same_in_a_csv_unless_the_context_is_about_it(tmp_path):
    (tmp_path / "d.csv").write_text("context,question,answer\nx,Q,#N/A\nIt shows #REF! then,Q,#REF!\n")
    split = read_split(tmp_path / "d.csv")
    assert (spans(split), split.notes) == (["#REF!"], {"rows_with_errors": 1})


def test_an_opendocument_formula_with_no_value_is_skipped(tmp_path):
    rows = ods_row("x", "Q", last='<table:table-cell table:formula="of:=[.A2]"/>') + ods_row("x", "R", "x")
    assert read_split(ods(tmp_path / "d.ods", rows)).notes == {"unsaved_formulas": 1}


def test_excels_escaped_carriage_return_is_a_line_break(tmp_path):
    path = workbook(tmp_path / "d.xlsx", Data=[HEADER, ["a_x000D_\nb", "Q", "b"]])
    assert read_split(path).contexts[0].text == "a\nb"


def test_an_emoji_that_is_escaped_in_halves_is_whole(tmp_path):
    path = workbook(tmp_path / "d.xlsx", Data=[HEADER, ["Good _xD83D__xDE00_ tea", "Q", "tea"]])
    assert read_split(path).contexts[0].text == "Good 😀 tea"


def test_a_stray_cell_far_away_changes_nothing(tmp_path):
    book = openpyxl.load_workbook(path := workbook(tmp_path / "d.xlsx", Data=[HEADER, ["red fox", "Q", "fox"]]))
    book["Data"]["XFD1048576"] = "oops"
    book.save(path)
    assert (spans(read_split(path)), read_split(path).notes) == (["fox"], {})
    far = ods_row(last='<table:table-cell table:number-columns-repeated="16383"/>', repeats=1_048_000)
    assert spans(read_split(ods(tmp_path / "d.ods", ods_row("red fox", "Q", "fox") + far))) == ["fox"]


@pytest.mark.parametrize("kind", ["shared", "merged", "repeated"])
def test_a_small_workbook_that_repeats_a_text_beyond_the_limit_is_refused(tmp_path, monkeypatch, kind):
    context, path = "x" * 31_000, tmp_path / "d.xlsx"
    rows = [["@", f"Q{number}"] for number in range(40)]
    if kind == "shared":
        inline = 't="inlineStr"><is><t>@</t></is>'
        changed(workbook(path, Data=[HEADER, *rows]), "xl/worksheets/sheet1.xml", inline, 't="s"><v>0</v>')
        main, kind_of_part = "http://schemas.openxmlformats.org/spreadsheetml/2006/main", "sharedStrings+xml"
        listed = f'<Override PartName="/s.xml" ContentType="application/vnd.openxmlformats-officedocument.spreadsheetml.{kind_of_part}"/>'  # noqa: E501
        strings = {"s.xml": f'<sst xmlns="{main}"><si><t>{context}</t></si></sst>'}
        changed(path, "[Content_Types].xml", "<Default", f"{listed}<Default", **strings)
    elif kind == "merged":
        workbook(path, "A2:A41", Data=[HEADER, [context, "Q"], *rows[1:]])
    else:
        ods(path, ods_row(context, "Q", repeats=40))
    split = read_split(path)
    assert (len(split.questions), [each.text for each in split.contexts]) == (40, [context])
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 2**20)
    with pytest.raises(InputError, match="with its repeated cells written out: larger than the limit of 1 MiB"):
        read_split(path)


def table_of(*contexts):
    return [HEADER, *([context, "Q", context] for context in contexts)]


def test_sheets_that_are_named_as_splits_are_those_splits(tmp_path):
    sheets = {"Test": table_of("t"), "Train 1": table_of("a", "b"), "my dev": table_of("d"), "train2": table_of("c")}
    path = workbook(tmp_path / "d.xlsx", Notes=[["Read me"]], **sheets)
    source = find_source(str(path))
    splits = source.read()
    assert {name: spans(split) for name, split in splits.items()} == {"train": [*"abc"], "dev": ["d"], "test": ["t"]}
    assert (source.read_one(None), source.read_one("test")) == (splits["dev"], splits["test"])
    assert source.fingerprint() == Source(str(path), {"all": [path]}).fingerprint()
    with pytest.raises(InputError, match="its own dev split"):
        find_source(str(path), ReadOptions.parse(shares="80,20"))


def test_sheets_of_train_and_test_take_dev_from_train(tmp_path):
    path = workbook(tmp_path / "d.xlsx", train=table_of(*"abcde"), dev=[HEADER], test=table_of("t"))
    splits = find_source(str(path)).read()
    assert {name: len(split.questions) for name, split in splits.items()} == {"train": 4, "dev": 1, "test": 1}


def test_other_sheets_are_one_table_or_are_asked_about(tmp_path):
    path = workbook(tmp_path / "d.xlsx", Trains=table_of("a"), Tests=table_of("b"), test=table_of("c"))
    assert spans(find_source(str(path)).read_one(None)) == [*"abc"]
    with pytest.raises(InputError, match="'More' has questions too"):
        find_source(str(workbook(path, train=table_of("a"), test=table_of("b"), More=table_of("c"))))


def test_a_workbooks_fault_is_named_with_its_sheet_and_row(tmp_path):
    with pytest.raises(InputError, match="sheet 'Data', row 3: 'answer_start' is 'soon'"):
        read_split(workbook(tmp_path / "d.xlsx", Data=[[*HEADER, "start"], ["x", "Q", "x"], ["x", "Q", "x", "soon"]]))
    with pytest.raises(InputError, match=r"sheet 'Data', row 1: no 'context' column .* --column context=NAME"):
        read_split(workbook(tmp_path / "d.xlsx", Notes=[["Read me"]], Data=[["review", *HEADER[1:]]]))
    with zipfile.ZipFile(tmp_path / "d.zip", "w") as archive:
        archive.writestr("train.json", "{}")
    with pytest.raises(InputError, match="Unpack it"):
        read_split(tmp_path / "d.zip")


@pytest.mark.parametrize("suffix", ["xlsx", "xls", "ods"])
def test_a_workbook_that_is_cut_short_is_refused(tmp_path, suffix):
    (tmp_path / "d").write_bytes((CASES / f"kept.{suffix}").read_bytes()[:3000])
    with pytest.raises(InputError, match="damaged or has a password"):
        read_split(tmp_path / "d")


def test_a_strict_open_xml_workbook_is_read(tmp_path):
    usual = workbook(tmp_path / "usual.xlsx", Data=[HEADER, ["Built in 1820 of brick", "When?", 1820]])
    with zipfile.ZipFile(usual) as before, zipfile.ZipFile(tmp_path / "strict.xlsx", "w") as after:
        for name in before.namelist():
            text = before.read(name).decode().replace("<workbook ", '<workbook conformance="strict" ')
            for part in ("spreadsheetml", "officeDocument"):
                text = text.replace(f"schemas.openxmlformats.org/{part}/2006", f"purl.oclc.org/ooxml/{part}")
            after.writestr(name, text)
    assert spans(read_split(tmp_path / "strict.xlsx")) == ["1820"]
