"""Where a forecast's tables and its page go. Each file appears whole or not at all."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.options import AnyPath
from gdfm.data_contracts.support.output import scratch_beside
from gdfm.data_contracts.support.publishing import publish_file
from gdfm.pipelines.reports.output_files import check_table_file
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


def files_for(out: AnyPath, spec: Spec, folders: list[Path]) -> Files:
    """Name the files, and refuse to write over a log, a stored file or a page of the user's."""
    files = Files(Path(out).expanduser())
    for path in (files.table, files.backtest):
        check_table_file(path, spec, folders, ("period", "expected"))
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
