"""Exports a RadioAR checkpoint to a plan. Also installed as `radioar-export`."""

from radioar_export.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
