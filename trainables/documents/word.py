"""Turns a Word file into HTML with mammoth, once its XML is rid of what mammoth would misread."""

import io
import zipfile
from xml.etree import ElementTree

import mammoth

W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
STRICT_W = b"http://purl.oclc.org/ooxml/wordprocessingml/main"
"""The name that a Strict Open XML file has for the same elements."""
TEXT_PARTS = ("word/document", "word/footnotes", "word/endnotes")
EQUIVALENTS = {
    **{f"{W}{wrapper}": f"{W}smartTag" for wrapper in ("fldSimple", "dir", "bdo", "ruby", "rubyBase")},
    f"{W}cr": f"{W}br",
    f"{W}ptab": f"{W}tab",
}
"""Elements that mammoth skips, such as a field with a date, and ones that it reads to the same text."""
UNSEEN = ("vanish", "dstrike")
"""The properties of text that is hidden or struck out twice, which mammoth would read."""


def xml_parts(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """Lists the parts of a Word file that are read. Its pictures are not."""
    return [each for each in archive.infolist() if each.filename.endswith((".xml", ".rels"))]


def as_html(archive: zipfile.ZipFile) -> str:
    """Returns the body of a Word file, with its footnotes."""
    with zipfile.ZipFile(mended := io.BytesIO(), "w") as copy:
        for part in xml_parts(archive):
            content = archive.read(part)
            copy.writestr(part.filename, _mended(content) if part.filename.startswith(TEXT_PARTS) else content)
    options = {"include_embedded_style_map": False, "external_file_access": False}
    return mammoth.convert_to_html(mended, convert_image=lambda _: [], **options).value


def _mended(xml: bytes) -> bytes:
    root = ElementTree.fromstring(xml.replace(STRICT_W, W.strip("{}").encode()))
    for run in root.iter(f"{W}r"):
        marks = (mark for name in UNSEEN for mark in run.iterfind(f"{W}rPr/{W}{name}"))
        if any(mark.get(f"{W}val") not in ("0", "false", "off") for mark in marks):
            for text in run.iterfind(f"{W}t"):
                text.text = ""
    for element in root.iter():
        element.tag = EQUIVALENTS.get(element.tag, element.tag)
        if element.tag == f"{W}br":
            element.attrib.clear()  # A page break parts two words, as a line break does.
    return ElementTree.tostring(root)
