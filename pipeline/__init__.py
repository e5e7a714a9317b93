"""Many trials and many stages: the commands, the search, its store and its MLflow mirror."""

from importlib.util import find_spec
from pathlib import Path

# `python -m pipeline` imports from the current folder first, where a user's module may hide one of our packages.
# This repeats spantune/_shadowing.py, which the import rules keep this package from using.
for _name, _landmark in (("search_spaces", "electra.yaml"), ("trainables", "extending.py")):
    if _spec := find_spec(_name):
        _theirs = Path(next(iter(_spec.submodule_search_locations or [str(_spec.origin)])))
        if not (_theirs / _landmark).exists():
            raise ImportError(f"{_theirs} hides Spantune's package '{_name}'. Give it another name.", name=_name)
