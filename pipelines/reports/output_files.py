"""Writes a table of results, though never in the place of a log or of a stored file."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
import pyarrow.parquet as pq

from gdfm.data_contracts import store
from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.output import Kind, check_is_local, is_ours
from gdfm.pipelines.engine.local import open_engine
from gdfm.pipelines.ingest.computed.planning import names_behind
from gdfm.pipelines.ingest.reading import open_table
from gdfm.pipelines.reports.spreadsheets import as_plain_text
from gdfm.pipelines.sources.finding import find_sources
from gdfm.pipelines.totals import store as totals


def check_table_file(path: Path, spec: Spec, folders: list[Path], ours: Iterable[str]) -> None:
    """`folders` are the datasets and runs in use. An earlier result has the columns `ours`."""
    check_is_local(path)
    if path.suffix.lower() not in (".csv", ".parquet") or path.is_dir():
        raise GdfmError(f"{path} must name a .csv or .parquet file.")
    if not path.exists():
        return
    columns, is_like_a_log = _look_into(path, spec)
    is_result = set(ours) <= set(columns)
    if _was_read(path, folders) or (not is_result and (is_like_a_log or _is_stored(path))):
        raise GdfmError(f"{path} belongs to a log, its dataset or a run. Give another file.")


@contextmanager
def writing_table(path: Path) -> Iterator[Callable[[pl.DataFrame], None]]:
    """Yield a function that adds rows to this CSV or Parquet file."""
    writers: list[pq.ParquetWriter] = []
    with path.open("wb") as file:

        def write(rows: pl.DataFrame) -> None:
            if path.suffix.lower() == ".csv":
                as_plain_text(rows).write_csv(file, include_header=not file.tell())
                return
            table, texts = rows.to_arrow(), rows.select(pl.col(pl.String)).columns
            writers[:] = writers or [pq.ParquetWriter(file, table.schema, use_dictionary=texts)]
            writers[0].write_table(table)

        try:
            yield write
        finally:
            for writer in writers:
                writer.close()


def _was_read(path: Path, folders: list[Path]) -> bool:
    return any(
        Path(source.location) == path.resolve()
        for folder in filter(store.is_dataset, folders)
        for source in (totals if store.is_totals(folder) else store).read_manifest(folder).inputs
    )


def _is_stored(path: Path) -> bool:
    kinds: tuple[Kind, ...] = ("dataset", "run", "models", "comparison")
    return any(is_ours(folder, kind) for folder in path.resolve().parents for kind in kinds)


def _look_into(path: Path, spec: Spec) -> tuple[list[str], bool]:
    """Return its columns, and whether it has a time of the spec's, as any such log does."""
    times = [c.source for c in (*spec.raw_columns, *spec.action_columns) if c.kind == "time"]
    with suppress(GdfmError), TemporaryDirectory() as scratch, open_engine(Path(scratch)) as engine:
        source = find_sources(path).sources[0]
        if table := open_table(engine, source):
            names = table.names
            if not table.has_header:
                table = open_table(engine, source, spec) or table
            return names, any(map(table.has, names_behind(spec, times)))
    return [], False
