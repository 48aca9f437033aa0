"""`python -m steploop` is the `steploop` command."""

from .agents.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
