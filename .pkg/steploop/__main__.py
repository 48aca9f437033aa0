"""`python -m steploop` is the `steploop` command."""

from .agents.app.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
