"""`predict --keep`: input columns that go beside the scores, as text."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from gdfm.data_contracts.spec.model import RawColumn, Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import listed
from gdfm.pipelines.ingest.rows import sources_of
from gdfm.pipelines.ingest.table import Parsed, cell, matches

SOURCE = "source"
_PREFIX = "raw_"


class Kept:
    def __init__(self, names: Sequence[str] | None, spec: Spec, score_names: list[str]) -> None:
        """A column of the log that has the name of one of ours is `raw_` and that name."""
        ours = {"line", *["element"] * bool(spec.unnest), *score_names}
        given = [names] if isinstance(names, str) else names or []
        self._sources = {}
        for name in given:
            bare = name.removeprefix(_PREFIX)
            source = bare if bare in (*ours, SOURCE) else name
            self._sources[_PREFIX + name if name in ours else name] = source
        known = sources_of(spec.raw_columns)
        unknown = [name for name in self._of_the_log if not matches(name, known)]
        if spec.has_fixed_layout and unknown:
            raise GdfmError(f"--keep: there is no {unknown[0]!r}, only {listed(known, 30)}.")

    @property
    def _of_the_log(self) -> list[str]:
        return [source for name, source in self._sources.items() if name != SOURCE]

    def added_to(self, spec: Spec) -> Spec:
        """As raw columns, under names that no spec can have."""
        columns = list(spec.raw_columns)
        for source in self._of_the_log:
            if not matches(source, sources_of(columns)):
                columns.append(RawColumn(f"kept {len(columns)}\n", "text", "", True, source=source))
        return replace(spec, raw_columns=columns)

    def beside(self, scores: pl.DataFrame, cells: Parsed, spec: Spec, file: str) -> pl.DataFrame:
        """`cells` were read for `spec`, from `added_to`. A bad row has those that it could give."""
        if not self._sources:
            return scores
        sources = sources_of(spec.raw_columns)
        rows = scores.select("line").join(cells.rows, "line", "left", maintain_order="left")
        return scores.with_columns(
            pl.lit(file, pl.String).alias(name)
            if name == SOURCE
            else rows[cell(matches(source, sources)[0])].cast(pl.String).alias(name)
            for name, source in self._sources.items()
        )
