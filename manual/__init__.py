"""Makes the manual's reference pages from the code, and gathers the files of its site."""
