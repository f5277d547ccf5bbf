"""Read, validate and write tables of rows."""

from rapcal_hf.data.options import ReadOptions
from rapcal_hf.data.reading import Data, iter_tables, like_input, read_table
from rapcal_hf.data.table import Row, Table
from rapcal_hf.data.writing import write_table

__all__ = ["Data", "ReadOptions", "Row", "Table", "iter_tables", "like_input", "read_table", "write_table"]
