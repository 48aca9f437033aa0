"""The HTML report. Start with page.py, which puts its sections together."""
