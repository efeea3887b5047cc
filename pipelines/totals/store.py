"""A dataset of totals on disk: a manifest, and the rows and the bad rows of each load.

Files never change, and the manifest that lists them is swapped in one step. Every figure that was
reported is kept. Which of them stands is worked out when the dataset is opened.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow.parquet as pq

from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.spec.totals import segments_of
from gdfm.data_contracts.store import MANIFEST_NAME, PAGE, REPORT, is_totals, new_version_id, sweep
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.files import check_version, read_json, sha256_of, write_json
from gdfm.data_contracts.support.locks import READERS, Reading
from gdfm.data_contracts.support.publishing import publish_file
from gdfm.data_contracts.support.shapes import check_shape

__all__ = ["Totals", "is_totals", "open_totals"]

FORMAT_VERSION = 1
FIGURES = ["conversions", "clicks", "value", "cost"]
KEY = ["period", "segment", "reported_on"]
ORDER = [*KEY, "reported_s", "input", "line"]
"""Of the rows with one key, the last in this order stands."""
SCHEMAS = {
    "reports": pl.Schema(
        {"period": pl.Date(), "segment": pl.List(pl.String), "reported_on": pl.Date()}
        | {"reported_s": pl.Int64(), "input": pl.Int64(), "line": pl.Int64()}
        | dict.fromkeys(FIGURES, pl.Float64())
    ),
    "quarantine": pl.Schema(
        dict.fromkeys(("input", "line"), pl.Int64())
        | dict.fromkeys(("source", "reason", "detail", "text"), pl.String())
    ),
}


@dataclass(frozen=True)
class Input:
    """One reading of a file. A row's `input` is a place in the list of these."""

    source: str
    location: str
    stamp: str
    sha256: str
    dated_by: str
    """What gave the date of its pull: `column`, `name`, `until` or `load`."""
    reported_s: int | None
    """The time of that pull, unless a column has it."""
    period_days: int
    """1 or 7, or 0 if the file alone does not show which."""
    accounting: dict[str, int]
    """Its lines, by what became of them."""


@dataclass(frozen=True)
class TotalsManifest:
    spec: Spec
    version_id: str = ""
    until_s: int = 0
    """Later pulls are held back."""
    period_days: int = 1
    loads: int = 0
    inputs: list[Input] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each file, by its path within the dataset."""
    summary: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    format_version: int = FORMAT_VERSION

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"spec": self.spec.to_dict()}


@dataclass(frozen=True)
class Totals:
    """An opened dataset of totals."""

    folder: Path
    name: str
    time_zone: str
    label_window_s: int
    period_days: int
    segments: list[str]
    has_clicks: bool
    has_value: bool
    has_cost: bool
    warnings: list[str]
    sources: list[str]
    """The absolute locations of the files that were read."""
    names: pl.Series
    """The list of values of each segment, in order."""
    numbered: pl.DataFrame
    """The rows of `reports`, with the segment's place in `names`, which takes far less memory."""

    @property
    def reports(self) -> pl.DataFrame:
        """One row for each `period`, `segment` and `reported_on`, in that order, with `reported_s`,
        `conversions`, `clicks`, `value` and `cost`."""
        return self.numbered.with_columns(segment=self.names.gather(self.numbered["segment"]))


def open_totals(folder: Path) -> Totals:
    """Read the current version into memory, once its files are found to be as written."""
    reading = Reading(folder)
    manifest = read_manifest(folder)
    (names, rows), spec = _read_numbered(folder, manifest), manifest.spec
    del reading
    places = _standing_places(rows, manifest.until_s)
    kept = rows.drop("input", "line").columns
    return Totals(
        folder=folder,
        name=spec.name,
        time_zone=spec.time_zone,
        label_window_s=spec.label_window_s,
        period_days=manifest.period_days,
        segments=segments_of(spec),
        has_clicks=spec.reads("clicks"),
        has_value=spec.has_value,
        has_cost=spec.has_cost,
        warnings=manifest.warnings,
        sources=list(dict.fromkeys(source.location for source in manifest.inputs)),
        names=names,
        numbered=pl.DataFrame([rows.drop_in_place(name).gather(places) for name in kept]),
    )


def _read_numbered(folder: Path, manifest: TotalsManifest) -> tuple[pl.Series, pl.DataFrame]:
    """Return the segments' names, and the stored reports with a number in place of each name."""
    paths, empty = _checked_files(folder, manifest, "reports"), SCHEMAS["reports"].to_frame()

    def batches(*columns: str) -> Iterator[pl.DataFrame]:
        yield empty.select(columns)
        for path in paths:
            with pq.ParquetFile(path) as file:
                yield from map(pl.DataFrame, file.iter_batches(columns=columns))

    names = pl.concat(its.unique() for its in batches("segment")).unique().sort("segment")
    numbers = names.with_row_index("number")
    numbered = (
        its.join(numbers, "segment", maintain_order="left") for its in batches(*empty.columns)
    )
    small = pl.col("input", "line").cast(pl.UInt32)
    rows = pl.concat(its.with_columns(small, segment="number").drop("number") for its in numbered)
    return names["segment"], rows


def standing(rows: pl.DataFrame, until_s: int) -> pl.DataFrame:
    """Return the latest row of each period, segment and date of pull."""
    return rows[_standing_places(rows, until_s)]


def _standing_places(rows: pl.DataFrame, until_s: int) -> pl.Series:
    order = rows.select(pl.arg_sort_by(ORDER)).to_series()
    order = order.filter(rows["reported_s"].gather(order) <= until_s)
    return order.filter(rows.select(KEY)[order].select(~same_as_neighbour(KEY, -1)).to_series())


def latest(reports: pl.DataFrame) -> pl.DataFrame:
    """Return the last pull's row for each period and segment, of the rows that stand."""
    return reports.filter(~same_as_neighbour(["period", "segment"], -1))


def sum_or_null(name: str) -> pl.Expr:
    """Add up a figure, which stays unknown if all of its parts are."""
    return pl.when(pl.col(name).count() > 0).then(pl.sum(name))


def same_as_neighbour(names: list[str], step: int = 1) -> pl.Expr:
    """Say whether these columns equal those of the row before, or with a step of -1 the next."""
    return pl.all_horizontal(pl.col(name).eq_missing(pl.col(name).shift(step)) for name in names)


def read_manifest(folder: Path) -> TotalsManifest:
    path = folder / MANIFEST_NAME
    if not is_totals(folder):
        raise GdfmError(f"{folder} is not a dataset of totals. Make one with `gdfm preprocess`.")
    try:
        fields = read_json(path)
        check_version(path, fields["format_version"], FORMAT_VERSION)
        fields["spec"] = Spec.from_dict(fields["spec"])
        fields["inputs"] = [Input(**source) for source in fields["inputs"]]
        manifest = TotalsManifest(**{name: fields[name] for name in TotalsManifest.__annotations__})
        check_shape(manifest, TotalsManifest, "it")
    except (ValueError, LookupError, TypeError) as error:
        raise GdfmError(f"{path} is damaged ({error}). Restore it from a copy.") from error
    return manifest


def read_rows(folder: Path, manifest: TotalsManifest, table: str) -> pl.DataFrame:
    paths = _checked_files(folder, manifest, table)
    frames = (pl.read_parquet(path, glob=False, hive_partitioning=False) for path in paths)
    return pl.concat([SCHEMAS[table].to_frame(), *frames])


def _checked_files(folder: Path, manifest: TotalsManifest, table: str) -> list[Path]:
    paths = []
    for name, sha256 in manifest.files.items():
        if not name.startswith(f"{table}/"):
            continue
        if not (folder / name).is_file() or sha256_of(folder / name) != sha256:
            raise GdfmError(
                f"{folder / name} is missing or has changed since it was written.\n"
                "Copy the dataset again, or run `gdfm preprocess --force` on all the pulls."
            )
        paths.append(folder / name)
    return paths


def publish(
    folder: Path, scratch: Path, manifest: TotalsManifest, tables: dict[str, pl.DataFrame]
) -> TotalsManifest:
    """Add these rows to the manifest's files, and make it the current version."""
    version_id, files = new_version_id(), dict(manifest.files)
    for table, rows in tables.items():
        if len(rows):
            name = f"{table}/{version_id}.parquet"
            rows.write_parquet(scratch / table)
            files[name] = sha256_of(scratch / table)
            publish_file(scratch / table, folder / name)
    manifest = replace(manifest, version_id=version_id, files=files)
    write_json(scratch / MANIFEST_NAME, manifest.to_dict())
    (folder / READERS).touch()
    (folder / REPORT / PAGE).unlink(missing_ok=True)  # it shows the old version
    publish_file(scratch / MANIFEST_NAME, folder / MANIFEST_NAME)
    sweep(folder, files)
    return manifest
