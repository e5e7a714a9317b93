"""The file formats and layouts that questions come in."""
