"""Finds the column or the flags that say whether a lead is won, lost or still open."""

from dataclasses import dataclass

import polars as pl

from gdfm.data_contracts.support.quoting import literal
from gdfm.pipelines.draft_spec import names
from gdfm.pipelines.draft_spec.draft import Draft
from gdfm.pipelines.draft_spec.names import named, ranked, sql_name
from gdfm.pipelines.draft_spec.outcomes import is_flag, is_yes
from gdfm.pipelines.draft_spec.sample import Sample
from gdfm.pipelines.draft_spec.times import Times

_MOST_STAGES = 50
_NEARLY_ALL = 0.9
_WON_FLAG = (
    r"won(flag|yn)?$",
    rf"^(is|has|did|was)?({names.WINS}|sale|sold|paid|subscri|book)[a-z]{{0,6}}$",
    r"converted",
)
_LOST_FLAG, _CLOSED_FLAG = r"lost(flag|yn)?$", r"^(hs)?(is)?(deal)?closed(flag|yn)?$"
_NOT_AN_ID = r"owner|rep|agent|stage|status|type|source|pipeline|campaign|by(id)?$|product"


@dataclass(frozen=True)
class Rows:
    """Some of a sample's rows, with the SQL that picks them and the column that it reads."""

    are: pl.Series
    sql: str
    column: str


@dataclass(frozen=True)
class Stage:
    column: str
    values: list[str]
    won: Rows | None
    """None if no value is known to mean that, or if several might."""
    lost: Rows | None
    is_certain: bool
    """It says won or converted, and not just paid or approved, as an order's status may."""
    shares_time: bool = False
    """Wins and losses are known to have their times in one column."""


def find_stage(log: Sample, times: Times) -> Stage | None:
    others = [name for name in log.names if name not in times]
    by_name = ranked(others, *names.STAGE, unless=names.NOT_THE_STAGE)
    stages = [_of_column(log, name) for name in by_name if log.few_values(name, _MOST_STAGES)]
    stages += [
        _of_column(log, name)
        for name in ranked(others, unless=names.NOT_THE_STAGE)
        if name not in by_name and named(log.few_values(name, _MOST_STAGES), "^(closed|deal)?won$")
    ]
    # A status that only some rows have is that of their orders.
    stages = [
        stage
        for stage in stages
        if stage.is_certain or len(log.filled(stage.column)) >= _NEARLY_ALL * len(log)
    ]
    stage = max(stages, key=lambda s: (s.is_certain, bool(s.won), bool(s.lost)), default=None)
    if not (won := _flag(log, others, *_WON_FLAG)):
        return stage
    lost = _flag(log, others, _LOST_FLAG) or (stage and stage.lost)
    if closed := _flag(log, others, _CLOSED_FLAG):
        lost = Rows(closed.are & ~won.are, f"{closed.sql} and not {won.sql}", closed.column)
    if stage and stage.is_certain and not named([won.column], "won"):
        return stage  # a lead that was converted to a deal is not won yet
    return Stage(won.column, [], won, lost or None, is_certain=True)


def deal_stage(log: Sample, times: Times) -> Stage | None:
    """Return the stage, if the rows are deals, which may be open or lost, unlike orders."""
    stage = find_stage(log, times)
    if not stage or named([stage.column], names.EVENT, "conversionname"):
        return None
    is_of_deals = named(times, names.CLOSING) or named([stage.column], "stage")
    return stage if stage.is_certain or is_of_deals else None


def spend_stage(stage: Stage, draft: Draft) -> None:
    """Keep the columns that hold the stage out of the features."""
    for column in (stage.column, *(rows.column for rows in (stage.won, stage.lost) if rows)):
        draft.spent[column] = (
            "it tells whether the click converted, which is not known at click time"
        )


def history_id(log: Sample, times_s: pl.Series, stage: Stage) -> str | None:
    """Return the lead's id, if each row is one change of a lead's stage.

    A history's leads start open and end closed. One customer's deals follow no such order.
    """
    if not stage.won:
        return None
    is_closed = stage.won.are | stage.lost.are if stage.lost else stage.won.are
    for name in ranked(log.names, names.RECORD_ID, *names.USER, "id$|email", unless=_NOT_AN_ID):
        rows = pl.DataFrame({"id": log.clean(name), "time_s": times_s, "is_closed": is_closed})
        rows = rows.drop_nulls().sort("time_s", "is_closed")
        leads = rows.group_by("id").agg(
            starts_closed=pl.first("is_closed"),
            ends_closed=pl.last("is_closed"),
            moves=pl.n_unique("time_s") > 1,
        )
        moving = leads.filter("moves")
        are_many = 20 * len(moving) >= len(leads) and 2 * len(rows) > len(log)
        if are_many and 4 * moving["starts_closed"].sum() < moving["ends_closed"].sum():
            return name
    return None


def lost_values(values: list[str]) -> list[str]:
    return ranked(values, names.LOST, names.GIVEN_UP)


def won_values(values: list[str]) -> tuple[list[str], bool]:
    """Return the values that mean won, and whether that is certain."""
    lost = lost_values(values)
    others = ranked((value for value in values if value not in lost), unless=names.NOT_YET)
    certain = ranked(others, names.WON) or ranked(others, names.CONVERTED)
    likely = next(filter(None, (ranked(others, pattern) for pattern in names.LIKE_WON)), [])
    return certain or (likely if len(likely) == 1 else []), bool(certain)


def _of_column(log: Sample, name: str) -> Stage:
    values = log.few_values(name, _MOST_STAGES)
    (won, is_certain), lost = won_values(values), lost_values(values)
    return Stage(name, values, _having(log, name, won), _having(log, name, lost), is_certain)


def _having(log: Sample, name: str, values: list[str]) -> Rows | None:
    if not values:
        return None
    rows = log.clean(name).str.to_lowercase().is_in(values).fill_null(False)
    texts = ", ".join(map(literal, sorted(values)))
    test = f"in ({texts})" if len(values) > 1 else f"= {texts}"
    return Rows(rows, f"lower(trim({sql_name(name)})) {test}", name)


def _flag(log: Sample, candidates: list[str], *patterns: str) -> Rows | None:
    for name in ranked(candidates, *patterns, unless=names.OF_THE_PAST):
        if is_flag(log, name):
            return Rows(is_yes(log, name), f"({sql_name(name)} is true)", name)
    return None
