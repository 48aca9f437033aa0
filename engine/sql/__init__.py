"""SQLite and PostgreSQL: the savers, and the connections that the stores use too."""
