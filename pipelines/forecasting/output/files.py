"""Where a forecast's tables and its page go. Each file appears whole or not at all."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq

from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.output import scratch_beside
from gdfm.data_contracts.support.publishing import publish_file
from gdfm.pipelines.options import Forecast
from gdfm.pipelines.reports.output_files import check_table_file
from gdfm.pipelines.reports.spreadsheets import as_plain_text

_OUR_PAGE = b'<meta name="generator" content="gdfm forecast">'
_DECIMALS = 6


@dataclass(frozen=True)
class Files:
    table: Path
    draws: Path | None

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
                    _write_pieces(scratch / path.name, [rows])
                    written.append(path)
            for path in written:
                publish_file(scratch / path.name, path)

    def write_draws(self, pieces: Iterable[pl.DataFrame]) -> None:
        assert self.draws
        with scratch_beside(self.draws) as scratch:
            _write_pieces(scratch / self.draws.name, pieces)
            publish_file(scratch / self.draws.name, self.draws)


def files_for(options: Forecast, spec: Spec) -> Files:
    """Name the files, and refuse to write over a log, a stored file or a page of the user's."""
    written = options.out, options.draws
    table, draws, data, run, spend, predictions = (
        None if name is None else Path(name).expanduser()
        for name in (*written, options.data, options.run, options.spend, options.predictions)
    )
    assert table
    files, folders = Files(table, draws), [folder for folder in (data, run) if folder]
    for path in (files.table, files.backtest):
        check_table_file(path, spec, folders, ("period", "expected"))
    if draws:
        check_table_file(draws, spec, folders, ("period", "draw"))
    paths = [path.resolve() for path in (table, files.backtest, draws, spend, predictions) if path]
    if len(set(paths)) < len(paths):
        raise GdfmError(
            "--out, its backtest, --draws, --spend and --predictions each need a file of their own."
        )
    if files.page.exists() and not (files.page.is_file() and _OUR_PAGE in files.page.read_bytes()):
        raise GdfmError(
            f"The page would replace {files.page}, which is no forecast. Give the forecast's file "
            "another name."
        )
    return files


def _write_pieces(path: Path, pieces: Iterable[pl.DataFrame]) -> None:
    with ExitStack() as stack:
        file, writer = stack.enter_context(path.open("wb")), None
        for number, rows in enumerate(pieces):
            if path.suffix.lower() == ".parquet":
                table = rows.to_arrow()
                writer = writer or stack.enter_context(pq.ParquetWriter(file, table.schema))
                writer.write_table(table)
            else:
                as_plain_text(rows).with_columns(pl.col(pl.Float64).round(_DECIMALS)).write_csv(
                    file,
                    include_header=not number,
                    datetime_format="%Y-%m-%d %H:%M:%S%:z",
                    float_scientific=False,
                )
