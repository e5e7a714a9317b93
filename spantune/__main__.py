"""The commands, as `python -m spantune COMMAND`."""

from spantune._shadowing import check_not_shadowed

if __name__ == "__main__":
    check_not_shadowed()

    from pipeline.cli import main

    raise SystemExit(main())
