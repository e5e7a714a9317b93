"""Reads one file of any known format as a document, within the limits on size."""

import codecs
import html
import io
import re
import zipfile
from pathlib import Path
from typing import Any

from trainables.core.errors import InputError, is_out_of_memory
from trainables.core.files import GUESSED, decode
from trainables.documents.document import Document, Unreadable, check_length

FORMATS = {
    ".pdf": "PDF",
    ".docx": "Word",
    **dict.fromkeys((".html", ".htm", ".xhtml"), "HTML"),
    **dict.fromkeys((".md", ".markdown"), "Markdown"),
    **dict.fromkeys((".txt", ".text"), "text"),
}
KNOWN = "PDF, DOCX, HTML, Markdown or text"

MAX_PACKED_BYTES = 200 * 2**20
"""The largest PDF or Word file, most of whose bytes are pictures."""
MAX_TEXT_BYTES = 20 * 2**20
"""The largest file of any other format, and the most XML that a Word file may unpack to."""
OLE_MAGIC = b"\xd0\xcf\x11\xe0"
"""The start of a `.doc` file, and of the container in which Word keeps a locked `.docx`."""
SWALLOWING_TAGS = "script|style|title|textarea|select|iframe|template|noscript|svg|nav|dialog|xmp|plaintext"
"""The tags that take the rest of a page with them where they are not closed, as when prose only names one."""
STRIKING_TAG = re.compile(r"(?i)<(s|del|strike)>")
AS_BROWSERS_READ = {"iso8859-1": "cp1252", "iso8859-9": "cp1254", "iso8859-11": "cp874", "tis-620": "cp874"}
"""Pages that declare these encodings hold the quotation marks and dashes of a Windows code page too."""
FRONT_MATTER = re.compile(r"(?s)\A---\n[\w-]+:.*?\n---(?:\n|\Z)")


def read_document(path: Path, name: str, encoding: str | None = None) -> tuple[Document, str]:
    """Returns a file's text, and a warning if a part may be missing or wrong. Raises Unreadable if it has none."""
    kind = FORMATS.get(path.suffix.lower())
    if kind is None:
        raise Unreadable(f"not a {KNOWN} file. Save it as one of those")
    try:
        _check_size(path.stat().st_size, MAX_PACKED_BYTES if kind in ("PDF", "Word") else MAX_TEXT_BYTES)
        content = path.read_bytes()
    except OSError as error:
        raise Unreadable(f"cannot be opened ({error.strerror}). Check its permissions") from error
    if not content:
        raise Unreadable("empty")
    try:
        text, page_starts, warning = _text_of(content, path.suffix.lower(), encoding)
    except (Unreadable, ImportError):
        raise
    except Exception as error:  # Each library has errors of its own.
        if is_out_of_memory(error):
            raise
        raise Unreadable(f"damaged, or not a {kind} file. Save it again") from error
    check_length(len(text))
    if not text.strip():
        raise Unreadable("holds no text")
    return Document(name, text, page_starts), warning


def _text_of(content: bytes, suffix: str, encoding: str | None) -> tuple[str, tuple[int, ...], str]:
    """Returns the text, the start of each page and a warning. A format's library is imported only when it is needed."""
    kind = FORMATS[suffix]
    if kind == "PDF":
        from trainables.documents.pdf import read_pdf

        return read_pdf(content)
    from trainables.documents.html_text import visible_text

    if kind == "Word":
        return visible_text(_word_as_html(content)), (), ""
    try:
        text, code_page = decode(content, "", (kind == "HTML" and _declared_encoding(content)) or encoding)
    except InputError as error:
        raise Unreadable(str(error).lstrip(",: ").rstrip(".")) from error
    if kind == "Markdown":
        text = _markdown_as_html(text)
    elif suffix == ".xhtml":
        text = re.sub(rf"<(?:{SWALLOWING_TAGS})\b[^<>]*/>", "", text)
    return text if kind == "text" else visible_text(text), (), GUESSED.format(code_page) if code_page else ""


def _declared_encoding(page: bytes) -> str | None:
    import chardet

    found = chardet.detect(page, compat_names=False)
    if found["mime_type"] == "text/plain" or not found["encoding"]:
        return None
    return AS_BROWSERS_READ.get(codecs.lookup(found["encoding"]).name, found["encoding"])


def _markdown_as_html(text: str) -> str:
    from markdown_it import MarkdownIt

    def inline_tag(_: object, tokens: Any, at: int, *__: object) -> str:
        tag = tokens[at].content
        is_left_open = STRIKING_TAG.match(tag) and f"</{tag[1:]}" not in (each.content for each in tokens[at:])
        return html.escape(tag) if is_left_open or re.match(rf"(?i)</?(?:{SWALLOWING_TAGS})\b", tag) else tag

    # This preset has tables and strikethrough. The default one also drops all that follows a list's tenth level.
    markdown = MarkdownIt("js-default", {"html": True})
    markdown.add_render_rule("html_inline", inline_tag)
    return markdown.render(FRONT_MATTER.sub("", text))


def _word_as_html(content: bytes) -> str:
    from trainables.documents import word

    if content.startswith(OLE_MAGIC):
        raise Unreadable("locked by a password, or in Word's old format. Save it as .docx without a password")
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        _check_size(sum(each.file_size for each in word.xml_parts(archive)), MAX_TEXT_BYTES, " of text when unpacked")
        return word.as_html(archive)


def _check_size(size: int, limit: int, of_what: str = "") -> None:
    if size > limit:
        raise Unreadable(f"over the limit of {limit // 2**20} MiB{of_what}. Divide it")
