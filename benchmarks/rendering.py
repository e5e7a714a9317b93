"""Renders articles as PDF, Word and HTML files with LibreOffice and pandoc, and reads a PDF's pages with Poppler."""

import html
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

FORMATS = ("txt", "pdf", "docx", "html")
NAMESPACES = {
    "office": "office",
    "style": "style",
    "text": "text",
    "fo": "xsl-fo-compatible",
}
# A report as a word processor prints it: justified and hyphenated, with a running head and page numbers.
REPORT = """<?xml version="1.0" encoding="UTF-8"?>
<office:document {namespaces} office:version="1.2" office:mimetype="application/vnd.oasis.opendocument.text">
<office:styles><style:style style:name="Body" style:family="paragraph">
<style:paragraph-properties fo:text-align="justify" fo:margin-bottom="0.2cm"/>
<style:text-properties fo:language="en" fo:country="US" fo:font-size="11pt" fo:hyphenate="true"
 fo:hyphenation-remain-char-count="2" fo:hyphenation-push-char-count="2"/></style:style></office:styles>
<office:automatic-styles><style:page-layout style:name="Page">
<style:page-layout-properties fo:page-width="21cm" fo:page-height="29.7cm" fo:margin="2.5cm">
<style:columns fo:column-count="{columns}" fo:column-gap="0.8cm"/></style:page-layout-properties>
</style:page-layout></office:automatic-styles>
<office:master-styles><style:master-page style:name="Standard" style:page-layout-name="Page">
<style:header><text:p>A reader on {title}</text:p></style:header>
<style:footer><text:p>Page <text:page-number text:select-page="current"/> of <text:page-count/></text:p></style:footer>
</style:master-page></office:master-styles>
<office:body><office:text>{body}</office:text></office:body></office:document>"""


def render(articles: Mapping[str, Sequence[str]], folder: Path) -> None:
    """Writes the paragraphs of each article into a subfolder for each format. Every other PDF has two columns."""
    for kind in FORMATS:
        (folder / kind).mkdir()
    namespaces = " ".join(
        f'xmlns:{prefix}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for prefix, name in NAMESPACES.items()
    )
    with tempfile.TemporaryDirectory() as scratch:
        for number, (title, paragraphs) in enumerate(articles.items()):
            name, escaped = file_stem(number), list(map(html.escape, paragraphs))
            (folder / "txt" / f"{name}.txt").write_text("\n\n".join(paragraphs), encoding="utf-8")
            for kind in ("docx", "html"):
                command = ["pandoc", "--from=html", "--standalone", f"--metadata=title:{title}"]
                page = "".join(f"<p>{each}</p>" for each in escaped).encode()
                subprocess.run([*command, "-o", str(folder / kind / f"{name}.{kind}")], input=page, check=True)
            body = "".join(f'<text:p text:style-name="Body">{each}</text:p>' for each in escaped)
            report = REPORT.format(namespaces=namespaces, columns=1 + number % 2, title=html.escape(title), body=body)
            Path(scratch, f"{name}.fodt").write_text(report, encoding="utf-8")
        office = ["soffice", f"-env:UserInstallation={Path(scratch, 'profile').as_uri()}", "--headless"]
        reports = map(str, Path(scratch).glob("*.fodt"))
        command = [*office, "--convert-to", "pdf", "--outdir", str(folder / "pdf"), *reports]
        subprocess.run(command, check=True, capture_output=True)


def file_stem(number: int) -> str:
    """Names the files of the article at this place."""
    return f"article-{number}"


def pages_of(pdf: Path) -> list[str]:
    """Returns the text of each page as Poppler reads it, which owes nothing to our own reader."""
    return subprocess.check_output(["pdftotext", "-raw", str(pdf), "-"], encoding="utf-8").split("\f")
