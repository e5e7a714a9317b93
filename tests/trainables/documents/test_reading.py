"""Each format gives the text that a person sees, and a file that gives none says why."""

import zipfile

import docx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from fpdf import FPDF

from tests.support.documents import write_docx, write_pdf
from trainables.documents import document, reading
from trainables.documents.document import Document, Unreadable
from trainables.documents.prose import Line, as_prose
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


def typed(*lines):
    """A page of a typewriter, on which a tab is a wide gap."""
    widths = [5 * len(line.encode("gb18030")) for line in lines]
    return [
        Line(line.replace("\t", " "), 0, width, -12 * row, 10, 40 if "\t" in line else 5, False)
        for row, (line, width) in enumerate(zip(lines, widths, strict=True))
    ]


def printed(path, *pages):
    """Reads a PDF whose pages each have a head, a body that ends at the foot of the page, and a foot."""
    pdf = FPDF()
    pdf.set_font("Courier", size=12)
    for head, body, foot in pages:
        pdf.add_page()
        pdf.text(20, 12, head)
        for row, line in enumerate(body, -len(body)):
            pdf.text(20, 275 + 5 * row, line)
        pdf.text(20, 288, foot)
    pdf.output(path)
    return read_document(path, path.name)[0]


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
        ("Cafe\u0301", "Caf\u00e9"),
        ("<font>" * 3000 + "Deep", "Deep"),
        ('<meta charset="iso-8859-2"><p>It is in Łódź.'.encode("iso-8859-2"), "It is in Łódź."),
        ("30<sup>1,2</sup> <input type=checkbox checked> Yes <input type=checkbox> No", "30¹,² ☒ Yes ☐ No"),
        ('<meta charset="iso-8859-1"><p>It\u2019s 5 €'.encode("cp1252"), "It\u2019s 5 €"),
        ("<pre>One<br>Two<div>Three</div></pre>", "One\nTwo\nThree"),
        ('<body style="display:none">See <a href="keynote-ref-guide.html">the guide</a>', "See the guide"),
        ("Let <math><mi>x</mi><annotation>{x}</annotation></math><noembed>No player</noembed>", "Let x"),
    ],
    ids=range(13),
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
        ([FULL, "a short row", "an item"], f"{FULL} a short row\nan item"),
        (["A heading", f"And {FULL}"], f"A heading\nAnd {FULL}"),
        ([f"{FULL}:", "a) one", "• two"], f"{FULL}:\na) one\n• two"),
        (["Gold plan\t500 euros\t12 months included", "base plan\t100 euros\t6 months included"], None),
        (
            ["这是一个很长的句子它会写满一整行然后继续写到北京", "大学为止。"],
            "这是一个很长的句子它会写满一整行然后继续写到北京大学为止。",
        ),
    ],
)
def test_wrapped_lines_read_as_prose(lines, expected):
    assert as_prose([typed(*lines)])[0] == (expected or "\n".join(lines).replace("\t", " "))


def test_a_document_that_breaks_no_words_keeps_its_hyphens():
    halves = [("spring-", "loaded"), ("like-", "minded"), ("self-", "made"), ("ten-", "minute")]
    text, _ = as_prose([typed(*(line for head, tail in halves for line in (f"{FULL} {head}", f"{tail}.")))])
    assert all(head + tail in text for head, tail in halves)


def test_a_sentence_runs_on_past_running_heads_and_knows_its_pages(tmp_path):
    bodies = [f"{FULL} war-"], ["ranty ends."], ["Returns are free."]
    found = printed(tmp_path / "a.pdf", *(("Terms", body, f"Page {n} of 3") for n, body in enumerate(bodies, 1)))
    assert found.text == f"Terms\n{FULL} warranty ends.\nPage 2 of 3\nTerms\nReturns are free.\nPage 3 of 3"
    assert [found.page_at(found.text.index(each)) for each in ("Terms", "war", "ranty", "Returns")] == [1, 1, 2, 3]


def test_facts_and_headings_that_recur_stay_where_they_are(tmp_path):
    pages = [(f"Tier {n}", [f"Leave: {days} days."], str(n)) for n, days in enumerate((25, 30, 30), 1)]
    assert printed(tmp_path / "a.pdf", *pages).text == "\n".join(f"{head}\n{body}" for head, [body], _ in pages)


def test_a_footnotes_mark_does_not_join_a_number(tmp_path):
    pdf = FPDF()
    pdf.add_page()
    pdf.set_font("Helvetica", size=12)
    pdf.write_html("<p>The fee is 30<sup>1</sup> euros for H<sub>2</sub>O.</p>")
    assert text_of(tmp_path / "a.pdf", bytes(pdf.output())) == "The fee is 30¹ euros for H2O."


def test_a_filled_form_gives_its_values(tmp_path):
    form = """%PDF-1.4
1 0 obj <</Type/Catalog/Pages 2 0 R/AcroForm<</Fields[4 0 R]/DA(/Helv 12 Tf 0 g)>>>> endobj
2 0 obj <</Type/Pages/Kids[3 0 R]/Count 1>> endobj
3 0 obj <</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Annots[4 0 R]>> endobj
4 0 obj <</Type/Annot/Subtype/Widget/FT/Tx/T(plan)/V(Gold plan)/Rect[50 400 250 420]/F 4/P 3 0 R>> endobj
trailer <</Root 1 0 R>>"""
    assert text_of(tmp_path / "a.pdf", form) == "Gold plan"


def drawn(content, page="", catalog="", group=""):
    """A PDF of one page, which may use the font F, the picture I, and the group G that is also object 4."""
    font = "/Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>"
    return f"""%PDF-1.4
1 0 obj <</Type/Catalog/Pages 2 0 R{catalog}>> endobj
2 0 obj <</Type/Pages/Kids[3 0 R]/Count 1/MediaBox[0 0 600 800]>> endobj
3 0 obj <</Type/Page/Parent 2 0 R/Contents 5 0 R/Resources<<{font}/XObject<</G 4 0 R>>>>{page}>> endobj
4 0 obj <</Subtype/Form/BBox[0 0 2000 2000]/Resources<<{font}/XObject<</I 6 0 R>>>>>> stream\n{group}\nendstream endobj
5 0 obj <<>> stream\n{content}\nendstream endobj
6 0 obj <</Subtype/Image/Width 1/Height 1/BitsPerComponent 8/ColorSpace/DeviceGray>> stream\na\nendstream endobj
trailer <</Root 1 0 R>>"""


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
@pytest.mark.parametrize("turn", ["1 0 0 1", "0 1 -1 0", "-1 0 0 -1", "0 -1 1 0"])
@pytest.mark.parametrize("lines", ["(It is red.) Tj T* (It is new.) Tj", "(It is ) Tj (red.) Tj T* (It is new.) Tj"])
def test_a_page_reads_the_same_whichever_way_up_it_is_shown(tmp_path, lines, turn, rotation):
    content = drawn(f"{turn} 300 400 cm BT /F 12 Tf 14 TL {lines} ET", f"/Rotate {rotation}")
    assert text_of(tmp_path / "a.pdf", content) == "It is red.\nIt is new."


def test_a_negative_font_size_turns_text_too(tmp_path):
    content = drawn("-1 0 0 -1 300 400 cm BT /F -12 Tf (It is ) Tj (red.) Tj ET")
    assert text_of(tmp_path / "a.pdf", content) == "It is red."


def test_a_static_xfa_form_gives_its_values_and_a_dynamic_one_is_named(tmp_path):
    field = "/Annots[<</Subtype/Widget/FT/Tx/Rect[0 0 2000 2000]/AP<</N 4 0 R>>>>]"
    form, value = "/AcroForm<</Fields[]/XFA[]>>", "BT /F 12 Tf 50 50 Td (Gold plan) Tj ET"
    assert text_of(tmp_path / "a.pdf", drawn("", field, form, value)) == "Gold plan"
    with pytest.raises(Unreadable, match="dynamic XFA form"):
        text_of(tmp_path / "a.pdf", drawn("BT /F 12 Tf (Please wait...) Tj ET", "", f"{form}/NeedsRendering true"))


@pytest.mark.parametrize(("outer", "inner", "is_scan"), [(600, 1, True), (0.02, 2000, False)])
def test_a_picture_in_a_group_counts_by_its_size_on_the_page(tmp_path, outer, inner, is_scan):
    content = f"BT /F 12 Tf 50 400 Td (Paid) Tj ET {outer} 0 0 {outer} 0 0 cm /G Do"
    (tmp_path / "a.pdf").write_text(drawn(content, group=f"{inner} 0 0 {inner} 0 0 cm /I Do"))
    assert ("pictures that fill page 1" in read_document(tmp_path / "a.pdf", "a")[1]) == is_scan


def test_a_word_file_gives_words_with_a_reading_or_a_direction(tmp_path):
    paragraph, space = (file := docx.Document()).add_paragraph(), nsdecls("w")
    sound, name, city = (f"<w:r><w:t>{text}</w:t></w:r>" for text in ("とうきょう", "東京", "حلب"))
    ruby = f"<w:ruby><w:rt>{sound}</w:rt><w:rubyBase>{name}</w:rubyBase></w:ruby>"
    paragraph._p.append(parse_xml(f"<w:r {space}>{ruby}</w:r>"))
    paragraph._p.append(parse_xml(f'<w:dir {space} w:val="rtl"><w:bdo w:val="rtl">{city}</w:bdo></w:dir>'))
    file.save(tmp_path / "a.docx")
    assert text_of(tmp_path / "a.docx") == "東京حلب"


def test_a_strict_word_file_hides_its_hidden_text_too(tmp_path):
    runs = "<r><t>Shown.</t></r><r><rPr><vanish/></rPr><t>Secret.</t></r>"
    xml = f'<document xmlns="http://purl.oclc.org/ooxml/wordprocessingml/main"><body><p>{runs}</p></body></document>'
    with zipfile.ZipFile(tmp_path / "a.docx", "w") as archive:
        archive.writestr("word/document.xml", xml)
    assert text_of(tmp_path / "a.docx") == "Shown."


def test_a_word_file_gives_its_fields_and_not_its_hidden_text(tmp_path):
    paragraph = (file := docx.Document()).add_paragraph("From ")
    field = f'<w:fldSimple {nsdecls("w")} w:instr="DATE"><w:r><w:t>March</w:t><w:br w:type="page"/></w:r></w:fldSimple>'
    paragraph._p.append(parse_xml(field))
    paragraph.add_run("Secret.").font.hidden = True
    paragraph.add_run("30").font.double_strike = True
    paragraph.add_run("14 days").font.hidden = False
    file.save(tmp_path / "a.docx")
    assert text_of(tmp_path / "a.docx") == "From March\n14 days"


def test_a_tag_that_is_not_closed_takes_no_text_with_it(tmp_path):
    assert (
        text_of(tmp_path / "a.md", "---\ndraft: yes\n---\nUse a <script> tag.\n\nEnd.") == "Use a <script> tag.\nEnd."
    )
    assert text_of(tmp_path / "a.md", "<s>30</s> 14 days. Use <s> first.\n\nEnd.") == "14 days. Use <s> first.\nEnd."
    assert text_of(tmp_path / "a.xhtml", '<html><head><script src="a.js"/></head><body>End.</body></html>') == "End."


def test_a_deep_list_takes_no_text_with_it(tmp_path):
    items = "".join(f"{'  ' * level}- Item\n" for level in range(12))
    assert text_of(tmp_path / "a.md", f"{items}\nEnd.") == "Item\n" * 12 + "End."


def test_scanned_pages_among_others_are_named(tmp_path):
    found, warning = read_document(write_pdf(tmp_path / "a.pdf", None, KETTLE, None), "a")
    assert (found.text, found.page_at(0)) == (KETTLE, 2)
    assert "pictures that fill pages 1, 3" in warning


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
