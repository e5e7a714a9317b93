"""Gives the text that a reader of an HTML page sees, with a line for each paragraph, list item and table row."""

import re
import unicodedata

from selectolax.lexbor import LexborHTMLParser, LexborNode

from trainables.documents.document import RAISED

UNSEEN = (
    "script, style, template, noscript, svg, iframe, select, nav, del, s, strike, rt, rp, dialog:not([open]), "
    "noframes, noembed, datalist, math annotation, math annotation-xml, "
    '[hidden]:not([hidden=until-found]), [role=navigation], [style*="display:none" i], [style*="display: none" i], '
    '[style*="visibility:hidden" i], [style*="visibility: hidden" i], a[href^="#"][href*="note-ref-"]'
)
"""What is not shown, is struck out or only leads elsewhere, such as the link back from a Word file's footnote."""
BLOCKS = (
    "address, article, aside, blockquote, br, caption, center, dd, details, div, dl, dt, fieldset, figcaption, figure, "
    "footer, form, h1, h2, h3, h4, h5, h6, header, hr, legend, li, main, ol, p, pre, section, summary, td, th, tr, ul"
)
LONGEST_CELL = 300
"""The most characters in a cell of a table of data. A table with a longer one only lays out paragraphs."""
BREAK = "\u2029"
"""Marks the end of a block, as the line ends in the source are only spaces."""
INVISIBLE = str.maketrans("", "", "\u00ad\u200b\ufeff")


def visible_text(html: str) -> str:
    """Returns the text of a page's body. Nothing that the page links to is loaded, and none of its scripts is run."""
    body = LexborHTMLParser(html).body
    if body is None:
        return ""
    # Inner elements go first, so that none is touched after the element around it is gone.
    for node in reversed(body.css(UNSEEN)):
        if node.tag != "body":  # A page hides its whole body only until its scripts have run.
            node.remove()
    for node in reversed(body.css("sup")):
        if re.fullmatch(r"[-\u2212\d, ]+", node.text()):
            node.replace_with(node.text().translate(RAISED))
    for node in body.css("input[type=checkbox]"):
        node.replace_with("\u2612" if "checked" in node.attributes else "\u2610")
    for node in body.css(BLOCKS):
        node.insert_before(BREAK)
        node.insert_after(BREAK)
    for node in reversed(body.css("pre")):
        node.replace_with(node.text().replace("\n", BREAK))
    for row in reversed(body.css("tr")):
        _join_cells(row)
    lines = (" ".join(line.split()) for line in body.text().translate(INVISIBLE).split(BREAK))
    return unicodedata.normalize("NFC", "\n".join(filter(None, lines)))


def _join_cells(row: LexborNode) -> None:
    """Puts a row of data on one line, with commas between its cells, so that a value stays beside its name."""
    cells = [" ".join(cell.text().split()) for cell in row.iter() if cell.tag in ("td", "th")]
    if all(len(cell) <= LONGEST_CELL for cell in cells) and row.css_first("table") is None:
        row.replace_with(", ".join(filter(None, cells)))
