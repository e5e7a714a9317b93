"""Names a user's module that Python would import in place of one of our packages.

It imports nothing of ours, as any of it may be the package that is hidden.
"""

from importlib.util import find_spec
from pathlib import Path

# A user's package may have the same name, so ours is known by a file whose name users or clusters rely on.
LANDMARKS = {"pipeline": "cluster/job_main.py", "search_spaces": "electra.yaml", "trainables": "extending.py"}


def check_not_shadowed(*packages: str) -> None:
    """Raises ImportError if one of these packages is hidden, or any of ours if none is named."""
    for name in packages or LANDMARKS:
        if spec := find_spec(name):
            folders = list(spec.submodule_search_locations or [])
            if not any(Path(folder, LANDMARKS[name]).exists() for folder in folders):
                theirs = folders[0] if folders else spec.origin
                raise ImportError(f"{theirs} hides Spantune's package '{name}'. Give it another name.", name=name)
