"""Polars, pandas and Arrow tables. They are read as Parquet, so that a file gives the same."""

import hashlib
import io
import sys
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.sources.source import Source


def is_table(given: object) -> bool:
    return hasattr(given, "__arrow_c_stream__") or isinstance(given, pl.LazyFrame)


def as_arrow_table(table: Any) -> pa.Table:
    """A pandas index that has a name becomes a column."""
    try:
        if isinstance(table, pl.LazyFrame | pl.DataFrame):
            return table.lazy().collect().to_arrow()
        if "pandas" in sys.modules and isinstance(table, sys.modules["pandas"].DataFrame):
            table = _with_ranges_as_text(table)
        return pa.table(table)
    except pl.exceptions.PolarsError as error:
        raise GdfmError(f"The table cannot be made ({str(error).splitlines()[0]}).") from error
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise GdfmError(f"Give a table whose columns each have one type ({error}).") from error


def _with_ranges_as_text(frame: Any) -> Any:
    """Spell periods, and the intervals of `pd.cut`, as pandas shows them. Arrow has only codes."""
    import pandas as pd

    def is_range(dtype: Any) -> bool:
        inner = dtype.categories.dtype if isinstance(dtype, pd.CategoricalDtype) else dtype
        return isinstance(inner, pd.PeriodDtype | pd.IntervalDtype)

    frame = frame.copy(deep=False)
    for place, dtype in enumerate(frame.dtypes):
        if is_range(dtype):
            frame.isetitem(
                place, frame.iloc[:, place].map(str, na_action="ignore").astype("string")
            )
    return frame


def table_source(table: Any, name: str | None = None) -> Source:
    file = io.BytesIO()
    try:
        pq.write_table(as_arrow_table(table), file, compression="lz4")
    except pa.ArrowException as error:
        raise GdfmError(f"The table has a column that cannot be read ({error}).") from error
    content = file.getvalue()
    stamp = hashlib.sha256(content).hexdigest()

    def open_content() -> Any:
        return io.BufferedReader(io.BytesIO(content))

    return Source(name or f"table-{stamp[:12]}", len(content), stamp, open_content)
