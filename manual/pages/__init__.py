"""One module for each page of `docs/reference` that is made from the code. Its `page()` returns the Markdown."""

from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

FOLDER = Path(__file__).resolve().parents[2] / "docs" / "reference"
NOTICE = "<!-- `make docs` writes this page from the code. Edit the help texts and docstrings there. -->"


def reference_pages() -> dict[Path, str]:
    """Returns the text that each generated page should have, by its path."""
    names = [module.name for module in iter_modules(__path__)]
    return {FOLDER / f"{name}.md": f"{NOTICE}\n\n{import_module(f'{__name__}.{name}').page()}\n" for name in names}
