"""Connections to SQLite and PostgreSQL, for savers and stores. Nothing here knows their tables."""
