"""Writes small PDF and Word files with libraries that are not those that read them."""

import os
import time

import docx
from fpdf import FPDF
from PIL import Image


def write_pdf(path, *pages, password=None):
    """A page is a text, which is wrapped to the page's width, or None for a scan."""
    pdf = FPDF()
    pdf.set_font("Helvetica", size=12)
    for page in pages:
        pdf.add_page()
        if page is None:
            pdf.image(Image.new("L", (20, 28)), 0, 0, pdf.w, pdf.h)
        else:
            pdf.multi_cell(0, text=page)
    if password is not None:
        pdf.set_encryption("owner", password)
    pdf.output(path)
    return path


def write_docx(path, *paragraphs, rows=()):
    document = docx.Document()
    for paragraph in paragraphs:
        document.add_paragraph(paragraph)
    if rows:
        table = document.add_table(len(rows), len(rows[0]))
        for row, values in zip(table.rows, rows, strict=True):
            for cell, value in zip(row.cells, values, strict=True):
                cell.text = value
    document.save(path)
    return path


def aged(folder):
    """Dates a folder's new files an hour back, as the index trusts no file that was saved a moment ago."""
    for path in folder.rglob("*"):
        if time.time() - path.lstat().st_mtime < 3000:
            os.utime(path, (time.time() - 3600,) * 2, follow_symlinks=False)
    return folder
