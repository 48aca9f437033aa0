"""CSV files and workbooks: read as people save them, and written safely for a spreadsheet."""

from .reader import Table, read_table
from .writer import format_csv

__all__ = ["Table", "format_csv", "read_table"]
