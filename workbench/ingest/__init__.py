"""Files and DataFrames into tables, and samples from one warehouse into another.

A load goes: `opening` picks one of the `sources` (for CSV, `dialect` and `delimited`),
which read through `files`, `csv_reader` and `json_reader`, as `feed replay` does;
`typed_input` infers each column's type (`inference`, `value_parsers`, `column_types`) and finds
`totals`; `upload` sends the rows to a staging table, which `staging` swaps in or appends.
"""

from workbench.ingest.loaded import Loaded
from workbench.ingest.loader import load_table

__all__ = ["Loaded", "load_table"]
