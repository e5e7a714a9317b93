"""The MkDocs hook that gives the site the repository's own layout.

The README is then the site's home page, and a link that works between the files works on the site too.
"""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

BESIDE_DOCS = ("README.md", "CONTRIBUTING.md", "CHANGELOG.md", "*_cluster.yaml", "slurm_search.sh")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Returns the theme's files, those of `docs/` under that name, and the files beside that folder."""
    root = Path(config.docs_dir).parent
    theme = [file for file in files if file.src_dir != config.docs_dir]
    paths = [f"docs/{file.src_uri}" for file in files if file.src_dir == config.docs_dir]
    paths += [path.name for pattern in BESIDE_DOCS for path in root.glob(pattern)]
    return Files([*theme, *(File(path, str(root), config.site_dir, config.use_directory_urls) for path in paths)])
