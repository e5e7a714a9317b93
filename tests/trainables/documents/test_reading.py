"""Each format gives the text that a person sees, and a file that gives none says why."""

import zipfile

import pytest

from tests.support.documents import write_docx, write_pdf
from trainables.documents import document, reading
from trainables.documents.document import Document, Unreadable
from trainables.documents.pdf import as_prose
from trainables.documents.reading import OLE_MAGIC, read_document

KETTLE = (
    "The kettle holds 1.7 litres, and switches itself off as soon as the water boils. It is under warranty for two "
    "years from the day of purchase, provided that it was descaled as this leaflet describes."
)
FULL = "so these words fill a whole line of the page and then"


def text_of(path, content=None):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_document(path, path.name)[0].text


def test_every_format_gives_the_same_text(tmp_path):
    html = "<title>Shop</title><h1>Care</h1>\n<p>" + KETTLE.replace(" for ", " for\n   ")
    texts = [
        text_of(write_pdf(tmp_path / "a.PDF", f"Care\n{KETTLE}")),
        text_of(write_docx(tmp_path / "a.docx", "Care", KETTLE)),
        text_of(tmp_path / "a.htm", html.replace("two", "<b>tw</b>&#111;")),
        text_of(tmp_path / "a.md", f"# Care\r\n\r\n{KETTLE.replace('two years', '[**two** years](terms.html)')}"),
        text_of(tmp_path / "a.txt", f"Care\r\n{KETTLE}".encode("utf-16")),
    ]
    assert texts == [f"Care\n{KETTLE}"] * 5


def test_a_row_of_a_table_stays_on_one_line(tmp_path):
    texts = [
        text_of(write_docx(tmp_path / "a.docx", rows=[("Plan", "Days"), ("Gold", "30")])),
        text_of(tmp_path / "a.html", "<table><tr><th>Plan<th>Days<tr><td><p>Gold<td>30</table>"),
        text_of(tmp_path / "a.md", "| Plan | Days |\n|---|---|\n| Gold | 30 |"),
    ]
    assert texts == ["Plan, Days\nGold, 30"] * 3


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ("<nav>Home</nav><script>x = 1</script><p hidden>Old<p style='DISPLAY:none'>Older<p>New", "New"),
        ("<nav><div hidden><script>x</script></div></nav>Within <del>30</del> <ins>14</ins> days", "Within 14 days"),
        ("It costs 10<sup>2</sup> on the 1<sup>st</sup>", "It costs 10² on the 1st"),
        ("<ul><li>One<li>Two<br>Three</ul><pre>a\n  b</pre>war&shy;ranty", "One\nTwo\nThree\na\nb\nwarranty"),
        (f"<table><tr><td><p>{KETTLE}<p>{KETTLE}<td>Aside</table>", f"{KETTLE}\n{KETTLE}\nAside"),
        ("<font>" * 3000 + "Deep", "Deep"),
        ('<meta charset="windows-1252"><p>Le café coûte 2 €.'.encode("cp1252"), "Le café coûte 2 €."),
    ],
    ids=range(7),
)
def test_a_web_page_gives_what_is_shown(tmp_path, html, expected):
    assert text_of(tmp_path / "a.html", html) == expected


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([f"{FULL} war-", "ranty."], f"{FULL} warranty."),
        ([f"{FULL} war -", "ranty."], f"{FULL} warranty."),
        ([f"{FULL} war\u00ad", "ranty."], f"{FULL} warranty."),
        ([f"{FULL} UN-", "ESCO."], f"{FULL} UNESCO."),
        ([f"{FULL} co-", "pay, or Co-pay."], f"{FULL} co-pay, or Co-pay."),
        ([f"{FULL} whole-", "page."], f"{FULL} whole-page."),
        ([f"{FULL} Anglo-", "Saxon."], f"{FULL} Anglo-Saxon."),
        ([f"{FULL} 10-", "20."], f"{FULL} 10-20."),
        ([FULL, "Ada came."], f"{FULL} Ada came."),
        (["A heading", FULL], f"A heading {FULL}"),
        (["A heading", f"And {FULL}"], f"A heading\nAnd {FULL}"),
        ([f"{FULL}.", "Returns"], None),
        ([f"{FULL}:", "a) one", "• two"], f"{FULL}:\na) one\n• two"),
        (["Gold Plan 30 500 EUR 12 Months Included", "Base Plan 14 100 EUR 6 Months Not Included"], None),
        (
            ["这是一个很长的句子它会写满一整行然后继续写到北京", "大学为止。"],
            "这是一个很长的句子它会写满一整行然后继续写到北京大学为止。",
        ),
    ],
)
def test_wrapped_lines_read_as_prose(lines, expected):
    assert as_prose([lines])[0] == (expected or "\n".join(lines))


def test_a_document_that_breaks_no_words_keeps_its_hyphens():
    halves = [("spring-", "loaded"), ("like-", "minded"), ("self-", "made"), ("ten-", "minute")]
    text, _ = as_prose([[line for head, tail in halves for line in (f"{FULL} {head}", f"{tail}.")]])
    assert all(head + tail in text for head, tail in halves)


def test_a_sentence_runs_on_past_running_heads_and_knows_its_pages(tmp_path):
    bodies = [f"Total 500\n{FULL} war-", "ranty ends.\nTotal 72", "Total 9"]
    pages = [f"Terms of 2024\n{body}\nPage {number} of 3" for number, body in enumerate(bodies, 1)]
    found, warning = read_document(write_pdf(tmp_path / "a.pdf", *pages[:2], "", pages[2].replace("3 of", "4 of")), "a")
    assert found.text == f"Terms of 2024\nPage 1 of 3\nTotal 500 {FULL} warranty ends.\nTotal 72\nPage 4 of 3\nTotal 9"
    assert [found.page_at(found.text.index(each)) for each in ("Terms", "war", "ranty", "Total 9")] == [1, 1, 2, 4]
    assert not warning


def test_headings_that_count_up_with_the_pages_are_kept():
    pages = [["Tier 1", "It costs five.", "1"], ["Tier 2", "It costs nine.", "2"]]
    assert as_prose(pages)[0] == "Tier 1\nIt costs five.\nTier 2\nIt costs nine."


def test_scanned_pages_among_others_are_named(tmp_path):
    found, warning = read_document(write_pdf(tmp_path / "a.pdf", None, KETTLE, None), "a")
    assert (found.text, found.page_at(0)) == (KETTLE, 2)
    assert "scanned pages 1, 3" in warning


def test_a_pdf_that_only_forbids_changes_is_read(tmp_path):
    assert text_of(write_pdf(tmp_path / "a.pdf", KETTLE, password="")) == KETTLE


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("a.pdf", lambda path: write_pdf(path, None), "a scan"),
        ("a.pdf", lambda path: write_pdf(path, KETTLE, password="secret"), "locked by a password"),
        ("a.pdf", lambda path: path.write_bytes(write_pdf(path, KETTLE).read_bytes()[:200]), "damaged"),
        ("a.docx", lambda path: path.write_bytes(OLE_MAGIC + bytes(600)), "locked by a password, or in Word's old"),
        ("a.docx", lambda path: path.write_bytes(write_docx(path, KETTLE).read_bytes()[:900]), "damaged"),
        ("a.docx", lambda path: zipfile.ZipFile(path, "w").close(), "damaged"),
        ("a.html", lambda path: path.write_text("<script>show()</script>"), "holds no text"),
        ("a.txt", lambda path: path.write_bytes(b"\0\5\xff" * 9), "^line 1: not .* text"),
        ("a.txt", lambda path: path.touch(), "empty"),
        ("a.pptx", lambda path: path.touch(), "not a PDF, DOCX"),
    ],
)
def test_a_file_without_text_says_why(tmp_path, name, write, cause):
    write(tmp_path / name)
    with pytest.raises(Unreadable, match=cause):
        text_of(tmp_path / name)


def test_a_file_past_a_limit_is_refused_unread(tmp_path, monkeypatch):
    for name, size in (("a.pdf", reading.MAX_PACKED_BYTES), ("a.html", reading.MAX_TEXT_BYTES)):
        with (tmp_path / name).open("wb") as file:
            file.truncate(size + 1)
        with pytest.raises(Unreadable, match=f"limit of {size // 2**20} MiB"):
            text_of(tmp_path / name)
    with zipfile.ZipFile(tmp_path / "a.docx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", bytes(reading.MAX_TEXT_BYTES + 1))
    with pytest.raises(Unreadable, match="when unpacked"):
        text_of(tmp_path / "a.docx")
    monkeypatch.setattr(document, "MAX_DOCUMENT_CHARACTERS", 100)
    with pytest.raises(Unreadable, match="limit of 100 characters"):
        text_of(write_pdf(tmp_path / "a.pdf", KETTLE))


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("Ada", "Dr. Ada wrote it in 1843."),
        ("1843. Bob", "Dr. Ada wrote it in 1843. Bob read it."),
        ("Title", "Title"),
        ("end", "The end"),
    ],
)
def test_a_span_widens_to_its_sentences(answer, expected):
    text = f"Title\n{'🙂 It rains. ' * 99}Dr. Ada wrote it in 1843. Bob read it.\n\nThe end\n"
    start = text.index(answer)
    assert text[slice(*Document(0, text).whole_sentences(start, start + len(answer)))] == expected
