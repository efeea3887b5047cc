"""`gdfm predict`: from files of raw clicks to a file of scores, a chunk at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import polars as pl
import torch

from gdfm.data_contracts.manifest import Manifest
from gdfm.data_contracts.spec.model import CLICK, RawColumn, Spec
from gdfm.data_contracts.store import is_totals, needs_clicks
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import listed
from gdfm.data_contracts.support.options import AnyPath, takes
from gdfm.data_contracts.support.output import scratch_beside
from gdfm.data_contracts.support.progress import log, progress
from gdfm.data_contracts.support.publishing import publish_file
from gdfm.data_contracts.support.times import format_duration
from gdfm.pipelines.engine.local import Engine, open_engine
from gdfm.pipelines.ingest.reading import LogFile, open_table, read_table
from gdfm.pipelines.ingest.rejected_rows import are_totals
from gdfm.pipelines.ingest.rows import sources_of
from gdfm.pipelines.ingest.table import Chunk, Parsed, cell, describe_fault, matches
from gdfm.pipelines.options import Predict
from gdfm.pipelines.reports.output_files import check_table_file, writing_table
from gdfm.pipelines.serving.inputs import to_score
from gdfm.pipelines.serving.scorer import Scorer
from gdfm.pipelines.sources.finding import find_sources
from gdfm.pipelines.sources.source import Source

_SOURCE = "source"
_RAW_PREFIX = "raw_"


@takes(Predict)
def predict(options: Predict) -> dict[str, int]:
    """Write `line` and `p` of each click in `raw`, in order, to the CSV or Parquet file `out`.

    A row that cannot be read keeps its place, with a null `p`. Returns the numbers of `clicks`
    and of `bad_rows`.
    """
    for folder in (options.run, options.data):
        if folder and is_totals(Path(folder).expanduser()):
            raise needs_clicks(Path(folder))
    scorer = Scorer(Path(options.run), options.data, options.device)
    path = Path(options.out).expanduser()
    spec = scorer.model.spec
    kept = _KeptColumns(options.keep, spec, scorer.model.score_names)
    sources = find_sources(options.raw, spec, subfolders=options.subfolders).sources
    _check_output(path, sources, scorer, options.data)
    clicks, bad_rows, left_out, last_s, first_bad = 0, 0, 0, 0, ""
    absent: frozenset[str] | None = None

    def score(task: tuple[LogFile, Chunk, Spec]) -> tuple[LogFile, int, pl.DataFrame, Parsed]:
        file, chunk, as_read = task
        parsed = file.typed(cells := chunk.split(), as_read)
        rows = parsed.rows
        if len(faults := parsed.faults):
            texts = pl.Series("text", parsed.texts_of(faults["line"]), pl.String)
            is_total = are_totals(as_read, faults.with_columns(texts))
            parsed = replace(parsed, faults=faults.filter(~is_total))
        if "behaviour" in rows:
            rows = rows.filter(pl.col("behaviour").is_in(spec.behaviours_of(CLICK)))
        scores = scorer.scores_of(engine, rows).insert_column(0, rows["line"])
        if len(parsed.faults):
            scores = pl.concat([scores, parsed.faults.select("line")], how="diagonal").sort("line")
        scores = kept.beside(scores, cells, as_read, file.path)
        line, per_line = pl.col("line"), as_read.rows_per_line
        if spec.unnest:
            scores = scores.insert_column(1, (line % per_line + 1).alias("element"))
        scores = scores.with_columns(line // per_line)
        parsed = replace(parsed, rows=rows, faults=parsed.faults.with_columns(line // per_line))
        return file, chunk.file_bytes, scores, parsed

    with (
        scratch_beside(path) as scratch,
        open_engine(scratch) as engine,
        progress("Scoring", sum(source.size for source in sources), "B") as advance,
    ):
        with writing_table(scratch / path.name) as write, _sharing_cores(engine.workers):
            tasks = (task for source in sources for task in _read(engine, source, scorer, kept))
            for file, file_bytes, scores, parsed in engine.map(score, tasks):
                if len(faults := parsed.faults):
                    first_bad = first_bad or describe_fault(faults, file.path)
                write(scores)
                clicks, bad_rows = clicks + len(scores), bad_rows + len(faults)
                left_out += len(parsed.left_out)
                if len(parsed.rows) and scorer.past.lacking_keys(parsed.rows):
                    last_s = max(last_s, parsed.rows["click_time_s"].sort()[-1])
                absent = parsed.absent if absent is None else absent & parsed.absent
                advance(file_bytes)
        if not clicks:
            raise GdfmError(f"There is no click in {sources[0].name}.")
        if left_out:
            log.info("The spec's where leaves out %s row(s).", f"{left_out:,}")
        if last_s:
            _warn_of_stale_history(scorer.past.version().manifest, last_s)
        if absent:
            log.warning(
                "No row has the field %s, so it is blank in all.", ", ".join(sorted(absent))
            )
        if bad_rows:
            problem = f"{bad_rows:,} of {clicks:,} rows cannot be read. The first is {first_bad}."
            if bad_rows > options.max_bad_share * clicks:
                raise GdfmError(
                    f"{problem}\nRepair them, or raise --max-bad-share to leave their p empty."
                )
            log.warning("%s Their p is empty.", problem)
        publish_file(scratch / path.name, path)
    return {"clicks": clicks, "bad_rows": bad_rows}


class _KeptColumns:
    """The input columns that `--keep` puts beside the scores, as text."""

    def __init__(self, names: Sequence[str] | None, spec: Spec, score_names: list[str]) -> None:
        """Choose the output's names. A column that has the name of one of ours gets `raw_`."""
        ours = {"line", *score_names}
        if spec.unnest:
            ours.add("element")
        given = [names] if isinstance(names, str) else names or []
        self._sources = {}
        for name in given:
            bare = name.removeprefix(_RAW_PREFIX)
            source = bare if bare in (*ours, _SOURCE) else name
            self._sources[_RAW_PREFIX + name if name in ours else name] = source
        known = sources_of(spec.raw_columns)
        unknown = [name for name in self._of_the_log if not matches(name, known)]
        if spec.has_fixed_layout and unknown:
            raise GdfmError(f"--keep: there is no {unknown[0]!r}, only {listed(known, 30)}.")

    @property
    def _of_the_log(self) -> list[str]:
        return [source for name, source in self._sources.items() if name != _SOURCE]

    def added_to(self, spec: Spec) -> Spec:
        """Return the spec with the kept columns as raw ones, under names that no spec can have."""
        columns = list(spec.raw_columns)
        for source in self._of_the_log:
            if not matches(source, sources_of(columns)):
                columns.append(RawColumn(f"kept {len(columns)}\n", "text", "", True, source=source))
        return replace(spec, raw_columns=columns)

    def beside(self, scores: pl.DataFrame, cells: Parsed, spec: Spec, file: str) -> pl.DataFrame:
        """Return the scores with the kept columns. A bad row has those that it could give.

        `cells` were read for `spec`, which came from `added_to`.
        """
        if not self._sources:
            return scores
        sources = sources_of(spec.raw_columns)
        rows = scores.select("line").join(cells.rows, "line", "left", maintain_order="left")
        return scores.with_columns(
            pl.lit(file, pl.String).alias(name)
            if name == _SOURCE
            else rows[cell(matches(source, sources)[0])].cast(pl.String).alias(name)
            for name, source in self._sources.items()
        )


def _read(
    engine: Engine, source: Source, scorer: Scorer, kept: _KeptColumns
) -> Iterator[tuple[LogFile, Chunk, Spec]]:
    """Yield each chunk of a file, with the spec to type it by."""
    spec = scorer.model.spec
    sought = spec
    if not spec.has_fixed_layout:  # the header need have no other column
        features = [c for c in spec.raw_columns if c.name in {f.source for f in spec.features}]
        sought = replace(spec, raw_columns=features, action_columns=[], where="")
    if (table := open_table(engine, source, sought)) is None:
        return
    if not spec.has_fixed_layout:
        table, spec = to_score(engine, table, spec, scorer.spellings, is_log=True)
    spec = kept.added_to(spec)
    for file, chunk in read_table(table, spec):
        yield file, chunk, spec


def _warn_of_stale_history(manifest: Manifest, last_s: int) -> None:
    if (lead_s := last_s - manifest.end_s) > manifest.spec.stream_window_s:
        log.warning(
            "Clicks are up to %s later than the dataset's end, and their history lacks that time. "
            "Append first, or pass it in columns.",
            format_duration(lead_s),
        )


def _check_output(path: Path, sources: list[Source], scorer: Scorer, data: AnyPath | None) -> None:
    if path.exists() and any(source.path and path.samefile(source.path) for source in sources):
        raise GdfmError(f"--out {path} is one of the logs. Give another file.")
    datasets = [Path(folder).expanduser() for folder in (data, scorer.model.data) if folder]
    check_table_file(path, scorer.model.spec, datasets, ("line", "p"))


@contextmanager
def _sharing_cores(workers: int) -> Iterator[None]:
    """Limit PyTorch's threads, which spin when idle and so take cores from the parsing."""
    threads = torch.get_num_threads()
    torch.set_num_threads(max(1, threads // workers))
    try:
        yield
    finally:
        torch.set_num_threads(threads)
