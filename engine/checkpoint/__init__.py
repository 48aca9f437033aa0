"""Threads on disk: how a run becomes records, and records a thread. Start at recorder.py."""
