"""`gdfm predict`: from files of raw clicks to a file of scores, a chunk at a time."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq
import torch

from gdfm.data_contracts.spec.model import CLICK, Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.progress import log, progress
from gdfm.data_contracts.support.publishing import publish_file
from gdfm.pipelines.engine.local import Engine, open_engine
from gdfm.pipelines.ingest.chunks import Chunk, describe_fault
from gdfm.pipelines.ingest.own import read_own_log
from gdfm.pipelines.ingest.published import read_published_log
from gdfm.pipelines.ingest.sources import AnyPath, find_sources
from gdfm.pipelines.ingest.tables import open_table
from gdfm.pipelines.prepare.job import check_share
from gdfm.pipelines.serving.predictor import Predictor, scoring_columns


def predict(
    run: str | os.PathLike[str],
    raw: AnyPath | Sequence[AnyPath],
    out: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] | None = None,
    device: str = "auto",
    max_bad_share: float = 0.01,
) -> dict[str, int]:
    """Write `line` and `p` of each click in `raw`, in order, to the CSV or Parquet file `out`.

    A row that cannot be read keeps its place, with a null `p`. Returns the numbers of `clicks`
    and of `bad_rows`.
    """
    check_share(max_bad_share)
    predictor, path = Predictor(run, data=data, device=device), Path(out).expanduser()
    spec = predictor._model.spec
    sources = find_sources(raw, spec)
    _check_output(path, sources)
    clicks, bad_rows, first_bad = 0, 0, ""
    absent: frozenset[str] | None = None

    def score(task: tuple[Path, Chunk]) -> tuple[Chunk, pl.DataFrame, pl.DataFrame, frozenset[str]]:
        source, chunk = task
        parsed = chunk.parse()
        rows = parsed.rows
        if "behaviour" in rows:
            rows = rows.filter(pl.col("behaviour").is_in(spec.behaviours_of(CLICK)))
        faults = parsed.faults.sort("line").with_columns(source=pl.lit(str(source)))
        scores = predictor._scores(predictor._bins(engine, rows)).insert_column(0, rows["line"])
        return chunk, scores, faults, parsed.absent

    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as scratch,
        open_engine(Path(scratch)) as engine,
        progress("Scoring", sum(source.stat().st_size for source in sources), "B") as advance,
    ):
        with _writing(Path(scratch) / path.name) as write, _sharing_cores(engine.workers):
            tasks = ((source, chunk) for source in sources for chunk in _read(engine, source, spec))
            for chunk, scores, faults, lacking in engine.map(score, tasks):
                if len(faults):
                    scores = pl.concat([scores, faults.select("line")], how="diagonal").sort("line")
                    first_bad = first_bad or describe_fault(faults)
                write(scores)
                clicks, bad_rows = clicks + len(scores), bad_rows + len(faults)
                absent = lacking if absent is None else absent & lacking
                advance(chunk.file_bytes)
        if not clicks:
            raise GdfmError(f"There is no click in {sources[0]}.")
        if absent:
            log.warning(
                "No row has the field %s, so it is blank in all.", ", ".join(sorted(absent))
            )
        if bad_rows:
            problem = f"{bad_rows:,} of {clicks:,} rows cannot be read. The first is {first_bad}."
            if bad_rows > max_bad_share * clicks:
                raise GdfmError(
                    f"{problem}\nRepair them, or raise --max-bad-share to leave their p empty."
                )
            log.warning("%s Their p is empty.", problem)
        publish_file(Path(scratch) / path.name, path)
    return {"clicks": clicks, "bad_rows": bad_rows}


def _read(engine: Engine, path: Path, spec: Spec) -> Iterator[Chunk]:
    if spec.rules:
        return read_published_log(path, spec)
    columns = scoring_columns(spec)
    # An event log's other rows are no clicks. A file without the column holds nothing else.
    for column in spec.raw_columns:
        if column.name == "behaviour":
            table = open_table(engine, path, [c.source for c in spec.raw_columns], spec.header)
            columns += [column] if table and table.has(column.source) else []
    only_clicks = replace(
        spec, shape="clicks", raw_columns=columns, action_columns=[], click_key=[]
    )
    return read_own_log(engine, path, only_clicks)


def _check_output(path: Path, sources: list[Path]) -> None:
    if path.suffix.lower() not in (".csv", ".parquet") or path.is_dir():
        raise GdfmError(f"--out {path} must name a .csv or .parquet file.")
    if path.exists() and any(map(path.samefile, sources)):
        raise GdfmError(f"--out {path} is one of the logs. Give another file.")


@contextmanager
def _sharing_cores(workers: int) -> Iterator[None]:
    """PyTorch's idle threads spin, which takes the cores from the workers that are parsing."""
    threads = torch.get_num_threads()
    torch.set_num_threads(max(1, threads // workers))
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def _writing(path: Path) -> Iterator[Callable[[pl.DataFrame], None]]:
    writers: list[pq.ParquetWriter] = []
    with path.open("wb") as file:

        def write(scores: pl.DataFrame) -> None:
            if path.suffix.lower() == ".csv":
                scores.write_csv(file, include_header=not file.tell())
                return
            table = scores.to_arrow()
            writers[:] = writers or [pq.ParquetWriter(file, table.schema, use_dictionary=False)]
            writers[0].write_table(table)

        try:
            yield write
        finally:
            for writer in writers:
                writer.close()
