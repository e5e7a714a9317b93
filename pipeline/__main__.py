"""The commands, as `python -m pipeline COMMAND`."""

from pipeline.cli import main

raise SystemExit(main())
