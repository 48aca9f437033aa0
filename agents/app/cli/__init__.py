"""The `steploop` command.

arguments.py declares every command, and main.py runs the one that is chosen. Only then is that
command's module imported, so `--help` is quick, and `chat` does not load the search.
"""
