"""Threads on disk: the record format, the value codec and the savers."""
