"""Many trials and many stages: the commands, the search, its store and its MLflow mirror."""

from importlib.util import find_spec
from pathlib import Path

# `python -m pipeline` looks in the current folder first. The check in `spantune` lies in a layer above this one.
for _name, _landmark in (("search_spaces", "format_1"), ("trainables", "extending.py")):
    if _spec := find_spec(_name):
        _theirs = Path(next(iter(_spec.submodule_search_locations or [str(_spec.origin)])))
        if not (_theirs / _landmark).exists():
            raise ImportError(f"{_theirs} hides Spantune's package '{_name}'. Give it another name.", name=_name)
