"""The HTML report. Start with page.py; plot.py and markup.py know nothing of journals."""
