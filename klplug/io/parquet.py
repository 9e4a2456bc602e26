"""The reader of Parquet files."""

from pathlib import Path

import pandas as pd

from klplug.io.errors import wrap_format_errors
from klplug.tabular.table import Table, check_cell_count, convert_to_table


def read_parquet(path: Path) -> Table:
    """Read a Parquet file, after checking the shape in its metadata against the cell limit."""
    from pyarrow import parquet

    with wrap_format_errors("Parquet"):
        metadata = parquet.read_metadata(path)
        check_cell_count(metadata.num_rows, metadata.num_columns)
        return convert_to_table(pd.read_parquet(path))
