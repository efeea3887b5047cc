"""Rewrites the files of a version that name forgotten ids.

It comes after clicks and actions are matched, so a nameless click keeps its label.
"""

import hashlib
import secrets
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path, PurePosixPath

import polars as pl
import pyarrow.parquet as pq

from gdfm.data_contracts.manifest import Manifest
from gdfm.data_contracts.spec.derived import history_inputs
from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.store import NewVersion
from gdfm.data_contracts.support.progress import progress
from gdfm.pipelines.prepare.files import columns_of, write_table
from gdfm.pipelines.prepare.forgotten import CONVERSION_ID, Forgotten
from gdfm.pipelines.prepare.splitting import BETWEEN_IDS

_GONE = "(forgotten)"


@dataclass(frozen=True)
class Scrubbed:
    manifest: Manifest
    clicks: int
    files: int


def scrub(version: NewVersion, manifest: Manifest, gone: Forgotten, names: list[str]) -> Scrubbed:
    """Of the files `names`, a stored one is written anew under another name."""
    spec, renamed, clicks = manifest.spec, {}, 0
    key = secrets.token_bytes(16)  # thrown away, so what it makes leads back to no id
    names = [name for name in names if not name.startswith(("snapshots", "counts", "forgotten"))]
    with progress("Forgetting", len(names), "file") as advance:
        for name in names:
            table = PurePosixPath(name).parts[0]
            path = version.stored_path(name) if version.is_stored(name) else version.path(name)
            rows = pl.read_parquet(path, glob=False, hive_partitioning=False)
            if table == "quarantine":
                changed, count = _without_texts(rows, gone)
            elif table == "clicks" or "/clicks-" in name:
                changed, count = _nameless(rows, spec, gone)
                clicks += count * (table == "clicks")
            else:
                changed, count = rows, 0
            if table not in ("quarantine", "clicks"):
                changed, more = _with_other_keys(changed, spec, gone, key, name)
                count += more
            if count:
                renamed[name] = version.rewritten_file(name)
                _write_like(path, version.path_to_write(renamed[name]), changed, table)
            advance(1)
    manifest = replace(_with_files(manifest, renamed), bins=gone.out_of(spec, manifest.bins))
    return Scrubbed(manifest, clicks, len(renamed))


def _nameless(rows: pl.DataFrame, spec: Spec, gone: Forgotten) -> tuple[pl.DataFrame, int]:
    """Also blank are the bins of the id and of its history, which would single it out."""
    is_changed = pl.repeat(False, len(rows), eager=True)
    for column in (column for column in spec.id_columns if column.name in gone.hashes):
        name = column.name
        is_gone = gone.among(name, rows[name], are_lists=column.kind == "list")
        names = [name, *gone.made_from(spec, name)]
        sources = {*names, *(its.name for its in history_inputs(names, spec.actions))}
        bins = [f.name for f in spec.features if f.source in sources and f.name in rows]
        blanks = dict.fromkeys(names) | dict.fromkeys(bins, 0)
        rows = rows.with_columns(
            pl.when(is_gone).then(blank).otherwise(rows[its]).cast(rows[its].dtype).alias(its)
            for its, blank in blanks.items()
        )
        is_changed |= is_gone
    return rows, int(is_changed.sum())


def _with_other_keys(
    rows: pl.DataFrame, spec: Spec, gone: Forgotten, key: bytes, file: str
) -> tuple[pl.DataFrame, int]:
    """A key gets a random stand-in, so that rows which wait for each other still meet."""
    items = spec.click_key[1:]
    holders = {
        "join_key": spec.click_key,
        "repeat_key": [CONVERSION_ID, *items],
        "item": items,
        "sale_id": [CONVERSION_ID],
        CONVERSION_ID: [CONVERSION_ID],
    }
    if "/clicks-" in file:  # whose other columns have the user's names
        holders = {name: holders[name] for name in ("join_key", CONVERSION_ID)}
    count, computed = 0, gone.computed(spec)
    for holder in (name for name in holders if name in rows):
        keys = rows[holder].cast(pl.String)
        ids = keys.str.replace("^[^:]*:", "") if holder == "repeat_key" else keys
        for place, name in enumerate(holders[holder]):
            if name not in gone.hashes and name not in computed:
                continue
            its = ids.str.split(BETWEEN_IDS).list.get(place, null_on_oob=True)
            if any(c.name == name and c.kind == "hash" for c in spec.id_columns):
                its = its.cast(pl.UInt32, strict=False)
            is_gone = gone.among(name, its) if name in gone.hashes else gone.named_in(its)
            found = keys.filter(is_gone).unique().to_list()
            others = [
                hashlib.blake2b(k.encode(), key=key, digest_size=16).hexdigest() for k in found
            ]
            rows = rows.with_columns(rows[holder].replace(found, others)) if found else rows
            count += len(found)
    return rows, count


def _without_texts(rows: pl.DataFrame, gone: Forgotten) -> tuple[pl.DataFrame, int]:
    is_named = gone.named_in(rows["text"] + " " + rows["detail"]) & (rows["text"] != _GONE)
    texts = (
        pl.when(is_named).then(pl.lit(_GONE)).otherwise(n).alias(n) for n in ("text", "detail")
    )
    return rows.with_columns(texts), int(is_named.sum())


def _write_like(original: Path, path: Path, rows: pl.DataFrame, table: str) -> None:
    """A part's files must keep the same row groups."""
    partial = path.with_suffix(".partial")  # `rows` may be mapped from `path`
    if table == "held":
        rows.write_parquet(partial, compression="lz4")
    else:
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
        held=[replace(held, file=now(held.file)) for held in manifest.held],
        quarantine_files=list(map(now, manifest.quarantine_files)),
        refund_files=list(map(now, manifest.refund_files)),
    )
