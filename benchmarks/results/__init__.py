"""The scores of the built-in systems on SQuAD: what to run, what it gave, and the tables in the docs."""
