"""Turns a user's documents into text: PDF, Word, HTML, Markdown and plain text."""
