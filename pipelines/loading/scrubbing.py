"""Rewrites the files of a version that name forgotten ids.

It comes after clicks and actions are matched. A key gets a random stand-in, the same in every
file, so that its reports still join and a nameless click keeps its label. With a `user_alias`
each id in a key gets its own, since a tie joins keys by their user alone.
"""

import hashlib
import secrets
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq

from gdfm.data_contracts.manifest import Manifest
from gdfm.data_contracts.spec.derived import history_inputs
from gdfm.data_contracts.spec.model import CONVERSION, ORDER_ID, ORDER_LINE, REFUNDED, Spec
from gdfm.data_contracts.spec.naming import ALIAS_MARK, BETWEEN_IDS, STAND_IN
from gdfm.data_contracts.store import NewVersion
from gdfm.data_contracts.support.progress import progress
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.engine.spill import Run, read_run, write_run
from gdfm.pipelines.engine.tables import columns_of, read_table, write_table
from gdfm.pipelines.ingest.rejected_rows import HIDDEN
from gdfm.pipelines.ingest.reports import has_stand_in, log_key, without_ties
from gdfm.pipelines.loading.forgotten import Forgotten
from gdfm.pipelines.transform.reports import TIME, Kind, Reports, by_minute, sum_counts
from gdfm.pipelines.transform.row_keys import replaced_rows

_OF_CLICKS, _OF_ACTIONS = (
    ("clicks/", "reports/clicks/"),
    ("reports/actions/", "actions/", "refunds/"),
)


@dataclass(frozen=True)
class Scrubbed:
    manifest: Manifest
    clicks: int
    files: int


def scrub(version: NewVersion, manifest: Manifest, gone: Forgotten, names: list[str]) -> Scrubbed:
    """Of the files `names`, a stored one is written anew under another name."""
    spec, renamed, clicks, keys = manifest.spec, {}, 0, set[str]()
    stand_in = partial(_stand_in, secrets.token_bytes(16))  # thrown away, so it leads to no id
    names = [
        name
        for table in (*_OF_CLICKS, *_OF_ACTIONS, "quarantine/")
        for name in names
        if name.startswith(table)
    ]
    with progress("Forgetting", len(names), "file") as advance:
        for name in names:
            path = version.checked_path(name)
            rows = changed = read_table(path)
            if name.startswith("quarantine/"):
                changed = _without_texts(rows, gone)
            elif name.startswith(_OF_CLICKS):
                changed, count = _nameless(rows, spec, gone)
                clicks += count if name.startswith("clicks/") else 0
                if "_stand_in" in rows:
                    changed = _with_key_stand_ins(rows, changed, spec, gone, keys, stand_in)
            for holder in (name for name in ("join_key", ORDER_ID, ORDER_LINE) if name in rows):
                if holder not in spec.click_inputs:
                    changed = _with_stand_ins(changed, holder, spec, gone, keys, stand_in)
            if not changed.equals(rows):
                if name.startswith("reports/"):
                    changed = _replaced_for_good(
                        version, changed, manifest, name.split("/")[1] == "clicks"
                    )
                renamed[name] = version.rewritten_file(name)
                _write_like(path, version.path_to_write(renamed[name]), changed)
            advance(1)
    manifest = replace(_with_files(manifest, renamed), bins=gone.out_of(spec, manifest.bins))
    return Scrubbed(manifest, clicks, len(renamed))


def without_forgotten_repeats(
    engine: Engine, now: Manifest, new: Reports, gone: Forgotten
) -> tuple[Manifest, Reports]:
    """Drop the reports of a forgotten key or order from a time that the dataset has.

    They could not be told from those that are stored under a stand-in, and would count twice.
    """
    spec, kept, lines, amounts = now.spec, Reports(), 0, list[float | None]()
    last_s = {
        kind: max((r.last_s for r in now.reports if r.kind == kind), default=0) for kind in TIME
    }
    last_s["clicks"] = max(last_s["clicks"], now.parts[-1].last_time_s)
    if spec.shape == "clicks":
        last_s["actions"] = last_s["clicks"]

    def drop(kind: Kind, run: Run) -> tuple[Run, int, list[float | None]]:
        rows = read_run(run)
        keys = rows["join_key"] if kind == "actions" else _click_keys(rows, spec)
        if spec.user_alias:
            is_gone = (keys != _with_id_stand_ins(keys, spec, gone, set(), _blank)).fill_null(False)
        else:
            is_gone = _is_forgotten(keys, spec.click_key, spec, gone)
        if kind == "actions":
            is_gone |= _is_forgotten(rows[ORDER_ID], [ORDER_ID], spec, gone)
        is_gone &= rows[TIME[kind]] <= last_s[kind]
        lines = rows.filter(is_gone)
        lines = without_ties(spec, lines) if kind == "actions" else lines
        amounts = lines.filter(action=CONVERSION)["value"].to_list() if kind == "actions" else []
        if kind == "actions" and not spec.behaviours_of(REFUNDED):
            lines = lines.filter(pl.col("action") != REFUNDED, spec.has_action_rows)
        path = run.path.with_name(f"{run.path.name}.kept")
        return write_run(path, rows.filter(~is_gone), by_minute(kind)), len(lines), amounts

    for kind in TIME:
        for run, dropped, its_amounts in engine.map(partial(drop, kind), getattr(new, kind)):
            getattr(kept, kind).append(run)
            lines += dropped
            amounts += its_amounts
    return replace(
        now,
        read_accounting=sum_counts([now.read_accounting, {"forgotten": lines}]),
        read_summary=sum_counts([now.read_summary, {"forgotten_conversions": len(amounts)}]),
        read_money=sum_counts([now.read_money, {"forgotten": sum(filter(None, amounts), 0.0)}]),
    ), kept


def _stand_in(secret: bytes, key: str) -> str:
    return STAND_IN + hashlib.blake2b(key.encode(), key=secret, digest_size=16).hexdigest()


def _blank(key: str) -> str:
    return ""


def _click_keys(rows: pl.DataFrame, spec: Spec) -> pl.Series:
    """Only with an alias does `_stand_in` hold any of the log's ids."""
    key = pl.coalesce("_stand_in", log_key(spec)) if spec.user_alias else log_key(spec)
    return rows.with_columns(key=key)["key"]


def _nameless(rows: pl.DataFrame, spec: Spec, gone: Forgotten) -> tuple[pl.DataFrame, int]:
    """Blank the ids, and the bins of the ids and of their history, which would single them out."""
    is_changed = pl.repeat(False, len(rows), eager=True)
    for column in (column for column in spec.id_columns if column.name in gone.hashes):
        name = column.name
        is_gone = gone.among(name, rows[name], are_lists=column.kind == "list")
        names = [name, *(other for other in gone.made_from(spec, name) if other in rows)]
        sources = {*names, *(wanted.name for wanted in history_inputs(names, spec.actions))}
        bins = [f.name for f in spec.features if f.source in sources and f.name in rows]
        blanks = dict.fromkeys(names) | dict.fromkeys(bins, 0)
        rows = rows.with_columns(
            pl.when(is_gone).then(blank).otherwise(rows[other]).cast(rows[other].dtype).alias(other)
            for other, blank in blanks.items()
        )
        is_changed |= is_gone
    return rows, int(is_changed.sum())


def _with_key_stand_ins(
    rows: pl.DataFrame,
    nameless: pl.DataFrame,
    spec: Spec,
    gone: Forgotten,
    keys: set[str],
    stand_in: Callable[[str], str],
) -> pl.DataFrame:
    """Give a stand-in to the clicks that have just lost their key, and add that to `keys`."""
    had = _click_keys(rows, spec)
    if spec.user_alias:
        for name in (name for name in (*spec.click_key, spec.user_alias) if name in rows):
            lost = rows[name].filter(nameless[name].is_null()).drop_nulls().unique()
            keys.update(f"{name}{BETWEEN_IDS}{one}" for one in lost)
        now = _with_id_stand_ins(had, spec, gone, keys, stand_in)
        return nameless.with_columns(_stand_in=pl.when(now != had).then(now).otherwise("_stand_in"))
    is_lost = nameless.select(log_key(spec).is_null() & pl.col("_stand_in").is_null()).to_series()
    keys.update(found := had.filter(is_lost).drop_nulls().unique())
    stand_ins = {key: stand_in(key) for key in found}
    others = had.replace_strict(stand_ins, default=None, return_dtype=pl.String)
    return nameless.with_columns(nameless["_stand_in"].fill_null(others))


def _replaced_for_good(
    version: NewVersion, rows: pl.DataFrame, manifest: Manifest, are_clicks: bool
) -> pl.DataFrame:
    """No file replaces a report with a stand-in, so leave out those that one has replaced."""
    prefix, time = ("_", "click_time_s") if are_clicks else ("", "time_s")
    times_s = {number: source.replaced_from_s for number, source in enumerate(manifest.inputs)}
    from_s = pl.col(f"{prefix}input").replace_strict(times_s, default=None, return_dtype=pl.Int64)
    is_forgotten = has_stand_in("_stand_in") if are_clicks else has_stand_in("join_key", ORDER_ID)
    line = pl.col("input_row") // manifest.spec.rows_per_line
    is_gone = line.is_in(replaced_rows(version, manifest)["line"].implode())
    is_replaced = is_forgotten & (is_gone | (pl.col(time) >= from_s).fill_null(False))
    return rows.with_columns(pl.col(f"{prefix}is_kept") & ~is_replaced)


def _with_stand_ins(
    rows: pl.DataFrame,
    holder: str,
    spec: Spec,
    gone: Forgotten,
    keys: set[str],
    stand_in: Callable[[str], str],
) -> pl.DataFrame:
    """`keys` are those of the clicks that have just lost an id."""
    texts, names = rows[holder], [holder]
    if holder == "join_key" and spec.user_alias:
        return rows.with_columns(_with_id_stand_ins(texts, spec, gone, keys, stand_in))
    if holder == "join_key":
        names = spec.click_key
    elif holder == ORDER_LINE and not spec.reads(ORDER_LINE):
        names = spec.click_key[1:]
    is_gone = _is_forgotten(texts, names, spec, gone)
    if holder == "join_key":
        is_gone |= texts.is_in(list(keys))
    found = texts.filter(is_gone).unique().to_list()
    return rows.with_columns(texts.replace(found, list(map(stand_in, found)))) if found else rows


def _with_id_stand_ins(
    texts: pl.Series, spec: Spec, gone: Forgotten, lost: set[str], stand_in: Callable[[str], str]
) -> pl.Series:
    """Replace each forgotten id in keys that join a user or an alias with an item or an alias.

    `lost` has the column and the value of each id that a click has just lost.
    """
    pieces = []
    for place, piece in enumerate(texts.str.splitn(BETWEEN_IDS, 2).struct.unnest()):
        is_alias, ids = piece.str.starts_with(ALIAS_MARK), piece.str.strip_prefix(ALIAS_MARK)
        kinds = [(spec.user_alias, ALIAS_MARK, ids.filter(is_alias))]
        kinds += [(name, "", ids.filter(~is_alias)) for name in spec.click_key[place : place + 1]]
        stand_ins: dict[str, str] = {}
        for name, mark, some in kinds:
            distinct = some.filter(some != "").unique()
            is_lost = (name + BETWEEN_IDS + distinct).is_in(list(lost))
            found = distinct.filter(is_lost | _is_forgotten(distinct, [name], spec, gone))
            stand_ins |= {mark + one: mark + stand_in(name + BETWEEN_IDS + one) for one in found}
        pieces.append(piece.replace(stand_ins) if stand_ins else piece)
    first, second = pieces
    return (first + (BETWEEN_IDS + second).fill_null("")).alias(texts.name)


def _is_forgotten(texts: pl.Series, names: list[str], spec: Spec, gone: Forgotten) -> pl.Series:
    """Say of each text, which joins the ids of these columns, whether any of them is forgotten."""
    is_gone, computed = pl.repeat(False, len(texts), eager=True), gone.computed(spec)
    for place, name in enumerate(names):
        if name in gone.hashes or name in computed:
            ids = texts.str.split(BETWEEN_IDS).list.get(place, null_on_oob=True)
            if any(column.name == name and column.kind == "hash" for column in spec.id_columns):
                ids = ids.cast(pl.UInt32, strict=False)
            is_gone |= (
                gone.among(name, ids) if name in gone.hashes else gone.named_in(ids.cast(pl.String))
            )
    return is_gone


def _without_texts(rows: pl.DataFrame, gone: Forgotten) -> pl.DataFrame:
    is_named = gone.named_in(rows["text"] + " " + rows["detail"])
    return rows.with_columns(
        pl.when(is_named).then(pl.lit(HIDDEN)).otherwise(name).alias(name)
        for name in ("text", "detail")
    )


def _write_like(original: Path, path: Path, rows: pl.DataFrame) -> None:
    """A part's files must keep the same row groups."""
    partial = path.with_suffix(".partial")  # `rows` may be mapped from `path`
    with pq.ParquetFile(original) as file:
        sizes = [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)]
        columns = columns_of(file.schema_arrow)
    write_table(partial, rows, columns, list(accumulate(sizes))[:-1])
    partial.replace(path)


def _with_files(manifest: Manifest, renamed: dict[str, str]) -> Manifest:
    def now(name: str) -> str:
        return renamed.get(name, name)

    return replace(
        manifest,
        parts=[
            replace(part, files={table: now(name) for table, name in part.files.items()})
            for part in manifest.parts
        ],
        reports=[replace(reports, file=now(reports.file)) for reports in manifest.reports],
        quarantine_files=list(map(now, manifest.quarantine_files)),
    )
