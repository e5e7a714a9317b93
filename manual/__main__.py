"""Writes the reference pages that are made from the code."""

from manual.pages import reference_pages

for path, text in reference_pages().items():
    path.write_text(text, encoding="utf-8")
