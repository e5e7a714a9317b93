# `make docs` builds the manual into site/. Paths are from the root of the repository, as manual/site.py explains.
site_name: Spantune
strict: true
use_directory_urls: false  # The built pages then also open from the disk.
hooks: [manual/site.py]
theme:
  name: material
  font: false  # The default fonts would be loaded from another host.
  features: [navigation.sections, content.code.copy]
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Overview: README.md
  - Guides:
      - docs/guides/install.md
      - docs/guides/own-data.md
      - docs/guides/faster-model.md
      - docs/guides/serving.md
      - docs/guides/first-search.md
      - docs/guides/leaderboard.md
      - docs/guides/search-files.md
      - docs/guides/python.md
      - docs/guides/cluster.md
      - docs/guides/extending.md
  - Reference:
      - docs/reference/commands.md
      - docs/reference/searches.md
      - docs/reference/settings.md
      - docs/reference/python.md
      - HTTP API: docs/reference/http.md
      - docs/reference/verdict.md
      - docs/reference/data.md
      - docs/reference/models.md
      - docs/reference/metrics.md
      - docs/reference/failures.md
      - docs/reference/glossary.md
  - docs/results.md
  - Project:
      - CONTRIBUTING.md
      - docs/architecture.md
      - CHANGELOG.md
