"""Reads questions from every supported file format and layout. The module `reading` is the entry point."""
