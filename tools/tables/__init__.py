"""CSV files and workbooks: read as people save them, and written safely for a spreadsheet."""

from .delimited import format_csv
from .reader import Table, read_table

__all__ = ["Table", "format_csv", "read_table"]
