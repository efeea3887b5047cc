"""Makes reports of the clicks, outcomes, refunds and held files of formats 1 and 2.

Clicks keep their ids and their bins. What those formats dropped, such as a click's second order
or the raw value of a number, only a rebuild from the logs brings back.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import polars as pl

from gdfm.data_contracts.manifest import FORMAT_VERSION, UNKNOWN_INPUT, Manifest, Part
from gdfm.data_contracts.migrations import MADE_UP_KEY
from gdfm.data_contracts.spec.model import CONVERSION, ORDER_ID, REFUNDED, VALUE, Spec
from gdfm.data_contracts.spec.naming import BETWEEN_IDS, delay_name, logged_time_name, time_name
from gdfm.data_contracts.support.files import read_json

_FIRST_ROW = -(2**40)
"""A stored click's row number is its id plus this, which puts it before every row of a log."""
_DERIVED_FATES = ("click", "action", "refund", "held_back")
_DERIVED_COUNTS = (
    *("clicks", "pretrain_clicks", "conversions", "logged_conversions", "logged_actions"),
    *("open_clicks", "blank_values", "zero_values", "further_orders", "refunded_conversions"),
    *("counted_refunds", "capped_refunds", "late_refunds", "no_sale_refunds"),
)

WithKeys = Callable[[pl.DataFrame], pl.DataFrame]
"""Adds `_stand_in` and `join_key` to click reports."""


class Version(Protocol):
    """The stored version of an older format."""

    @property
    def folder(self) -> Path: ...
    @property
    def manifest(self) -> Manifest: ...
    def checked_path(self, name: str) -> Path: ...


def before_reports(manifest: Manifest) -> Manifest:
    """Return the manifest to derive the reports into, with only the counts that they lack."""
    return replace(
        manifest,
        format_version=FORMAT_VERSION,
        parts=[],
        has_reports=True,
        has_raw_values=not any(feature.kind == "number" for feature in manifest.spec.features),
        read_accounting={f: n for f, n in manifest.accounting.items() if f not in _DERIVED_FATES},
        read_summary={
            name: n for name, n in manifest.summary.items() if name not in _DERIVED_COUNTS
        },
    )


def with_all_lines(manifest: Manifest) -> Manifest:
    """Count as repeats the lines that left no row behind, such as a refund's second report."""
    missing = manifest.input_rows - sum(manifest.accounting.values())
    accounting, read = dict(manifest.accounting), dict(manifest.read_accounting)
    for fates in (accounting, read):
        fates["repeat"] = fates.get("repeat", 0) + missing
    return replace(manifest, accounting=accounting, read_accounting=read)


def reports_of(version: Version, with_keys: WithKeys) -> Iterator[tuple[str, pl.DataFrame]]:
    """Yield `clicks` and `actions` reports, which lack the columns that would be null."""
    spec, held = version.manifest.spec, _held_files(version)
    waiting = [_held_actions(spec, rows) for rows in _read(version, held["actions"])]
    refund_files = [*version.manifest.files("refunds"), *held["refunds"]]
    waiting += [_refunds(rows) for rows in _read(version, refund_files)]
    names = pl.concat([pl.Series([], dtype=pl.String), *(rows["named"] for rows in waiting)])
    order_ids, owners = _recent_order_ids(version, held), []

    for rows in _clicks(version, held):
        clicks = with_keys(rows.with_columns(_input=UNKNOWN_INPUT, _is_kept=True))
        # The held rows of a forgotten id still meet by their random key.
        is_forgotten = (pl.col("_stand_in") == "") & ~pl.col("named").str.contains(BETWEEN_IDS)
        if spec.click_key and "click_id" not in rows:
            clicks = clicks.with_columns(
                pl.when(is_forgotten).then("named").otherwise(name).alias(name)
                for name in ("_stand_in", "join_key")
            )
        if spec.shape == "clicks" and logged_time_name(CONVERSION) in clicks:
            clicks = clicks.with_columns(_order_time_s=logged_time_name(CONVERSION))
        yield "clicks", clicks
        for action in spec.actions if logged_time_name(CONVERSION) in clicks else ():
            yield "actions", _own_actions(spec, clicks, action, order_ids)
        for name in (pl.col("named"), "#" + pl.col("input_row").cast(pl.String)):
            its = clicks.select("click_time_s", named=name, key="join_key")
            owners.append(its.filter(pl.col("named").is_in(names.implode())))

    by_name = pl.concat(owners).unique("named", keep="first")
    for rows in waiting:
        time_s = "click_time_s" if spec.shape == "clicks" else "logged_time_s"
        keyed = rows.join(by_name, "named", "left").with_columns(
            join_key=pl.coalesce("key", "join_key", pl.lit("")),
            time_s=pl.coalesce(time_s, "logged_time_s"),
        )
        yield "actions", keyed.with_columns(input=UNKNOWN_INPUT, is_kept=True)


def _held_files(version: Version) -> dict[str, list[str]]:
    files: dict[str, list[str]] = {
        k: [] for k in ("clicks", "actions", "outcomes", "ids", "refunds")
    }
    for held in read_json(version.folder / "manifest.json").get("held", []):
        files[held["kind"]].append(held["file"])
    return files


def _read(version: Version, names: list[str]) -> Iterator[pl.DataFrame]:
    for name in names:
        yield pl.read_parquet(version.checked_path(name), glob=False, hive_partitioning=False)


def _clicks(version: Version, held: dict[str, list[str]]) -> Iterator[pl.DataFrame]:
    """Yield the stored clicks and then the held ones, each `named` as held actions name it."""
    spec, later = version.manifest.spec, list(_read(version, held["outcomes"]))
    for part in version.manifest.parts:
        clicks = _stored_clicks(version, part, later)
        key = [MADE_UP_KEY] if MADE_UP_KEY in clicks else spec.click_key or ["input_row"]
        yield clicks.with_columns(named=pl.concat_str(key, separator=BETWEEN_IDS))
    for clicks in _read(version, held["clicks"]):
        named = pl.col("join_key" if "join_key" in clicks else "input_row").cast(pl.String)
        if MADE_UP_KEY in clicks:
            first_row = pl.min("input_row").over(MADE_UP_KEY)
            clicks = clicks.with_columns(_first_row=first_row)
        yield clicks.with_columns(named=named)


def _stored_clicks(version: Version, part: Part, later: list[pl.DataFrame]) -> pl.DataFrame:
    """Join a part's clicks to the times of their actions, those that were held included."""
    spec, label = version.manifest.spec, pl.col("label")
    clicks, outcomes = _read(version, [part.files["clicks"], part.files["outcomes"]])
    # An action without a delay became known after W, and must stay outside it.
    delays_s = {a: pl.col(delay_name(a)).fill_null(spec.label_window_s + 1) for a in spec.actions}
    rows = clicks.hstack(outcomes.drop("click_id")).with_columns(
        *((pl.col("click_time_s") + s).alias(time_name(a)) for a, s in delays_s.items()),
        outcome_class=pl.when(label > 0).then(label),
        input_row=pl.col("click_id") + _FIRST_ROW,
    )
    for held in later:
        rows = rows.update(held, on="click_id")
    return rows


def _recent_order_ids(version: Version, held: dict[str, list[str]]) -> dict[int, str]:
    """Map a second to the id of the one order that became known in it."""
    if not held["ids"]:
        return {}
    known = [
        clicks.filter(pl.col(logged_time_name(CONVERSION)).is_not_null())[time_name(CONVERSION)]
        for clicks in _clicks(version, held)
        if logged_time_name(CONVERSION) in clicks
    ]
    alone = pl.concat(known).to_frame("known_time_s").unique(keep="none")
    ids = pl.concat(_read(version, held["ids"])).join(alone, "known_time_s", "semi")
    ids = ids.filter(pl.col("repeat_key").str.starts_with(f"{CONVERSION}:"))
    ids = ids.select("known_time_s", _order_id()).unique().unique("known_time_s", keep="none")
    return dict(ids.iter_rows())


def _order_id() -> pl.Expr:
    return pl.col("repeat_key").str.replace("^[^:]*:", "").str.split(BETWEEN_IDS).list.first()


def _own_actions(
    spec: Spec, clicks: pl.DataFrame, action: str, order_ids: dict[int, str]
) -> pl.DataFrame:
    logged_s, known_s = pl.col(logged_time_name(action)), pl.col(time_name(action))
    of_order: dict[str, pl.Expr] = {}
    if action == CONVERSION:
        ids = known_s.replace_strict(order_ids, default=None, return_dtype=pl.String)
        of_order = {
            ORDER_ID: pl.col(ORDER_ID) if ORDER_ID in clicks else ids,
            "value": pl.col(VALUE) if spec.has_value else pl.lit(None),
            "outcome_class": pl.coalesce("^outcome_class$", 1),
        }
    return clicks.filter(logged_s.is_not_null()).select(
        "input_row",
        "join_key",
        input=UNKNOWN_INPUT,
        action=pl.lit(action),
        time_s=pl.col("click_time_s") if spec.shape == "clicks" else logged_s,
        logged_time_s=logged_s,
        reported_time_s=pl.when(known_s > logged_s).then(known_s),
        conversion_line=pl.col(spec.click_key[1]) if spec.click_key[1:] else pl.lit(None),
        is_kept=True,
        **of_order,
    )


def _held_actions(spec: Spec, rows: pl.DataFrame) -> pl.DataFrame:
    known_s = pl.col("known_time_s")
    return rows.with_columns(
        named="join_key",
        reported_time_s=pl.when(known_s > pl.col("logged_time_s")).then(known_s),
        conversion_id=_order_id(),
        conversion_line=pl.col("join_key").str.split(BETWEEN_IDS).list.get(1, null_on_oob=True),
        value=pl.col("sale_value") if "sale_value" in rows else pl.lit(None),
    )


def _refunds(rows: pl.DataFrame) -> pl.DataFrame:
    """A stored refund has a row for each sale that it is for, and names that one's click."""
    click_id = pl.col("click_id") if "click_id" in rows else pl.lit(None, pl.Int64)
    return rows.unique("input_row", keep="first").with_columns(
        named=pl.coalesce("#" + (click_id + _FIRST_ROW).cast(pl.String), "join_key"),
        action=pl.lit(REFUNDED),
        conversion_line="item",
        value="logged_value",
    )
