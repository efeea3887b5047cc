"""Where a forecast's tables and its page go. Each file appears whole or not at all."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.options import AnyPath
from gdfm.data_contracts.support.output import scratch_beside
from gdfm.data_contracts.support.publishing import publish_file
from gdfm.pipelines.reports.spreadsheets import as_plain_text

_OUR_PAGE = b'<meta name="generator" content="gdfm forecast">'
_DECIMALS = 6


@dataclass(frozen=True)
class Files:
    table: Path

    @property
    def page(self) -> Path:
        return self.table.with_suffix(".html")

    @property
    def backtest(self) -> Path:
        return self.table.with_stem(f"{self.table.stem}-backtest")

    def write(self, table: pl.DataFrame, backtest: pl.DataFrame | None, page: str) -> None:
        with scratch_beside(self.table) as scratch:
            written = [self.page]
            (scratch / self.page.name).write_text(page, encoding="utf-8")
            for path, rows in ((self.backtest, backtest), (self.table, table)):
                if rows is not None:
                    _write_table(scratch / path.name, rows)
                    written.append(path)
            for path in written:
                publish_file(scratch / path.name, path)


def files_for(out: AnyPath, inputs: list[str], folders: list[Path]) -> Files:
    """Name the files, and refuse to write over a log, a stored file or a page of the user's."""
    files = Files(Path(out).expanduser())
    if files.table.suffix.lower() not in (".csv", ".parquet") or files.table.is_dir():
        raise GdfmError(f"{files.table} must name a .csv or .parquet file, for the forecast.")
    for path in (path for path in (files.table, files.backtest) if path.exists()):
        is_log = any(
            Path(name).name == path.name and Path(name).resolve() == path.resolve()
            for name in inputs
        )
        is_inside = any(path.resolve().is_relative_to(folder.resolve()) for folder in folders)
        if is_log or (is_inside and not files.page.exists()):
            raise GdfmError(
                f"{path} belongs to the log, its dataset or the run. Give another file."
            )
    if files.page.exists() and not (files.page.is_file() and _OUR_PAGE in files.page.read_bytes()):
        raise GdfmError(
            f"The page would replace {files.page}, which is no forecast. Give the forecast's file "
            "another name."
        )
    return files


def _write_table(path: Path, rows: pl.DataFrame) -> None:
    if path.suffix.lower() == ".parquet":
        rows.write_parquet(path)
        return
    rows = as_plain_text(rows).with_columns(pl.col(pl.Float64).round(_DECIMALS))
    rows.write_csv(path, datetime_format="%Y-%m-%d %H:%M:%S%:z", float_scientific=False)
