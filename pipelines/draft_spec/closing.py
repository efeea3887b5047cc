"""Tells wins from losses where both have the same closing time, or asks which rows are won."""

from dataclasses import replace

import polars as pl

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import listed, suggestion
from gdfm.data_contracts.support.quoting import literal
from gdfm.pipelines.draft_spec import names
from gdfm.pipelines.draft_spec.draft import Draft, question
from gdfm.pipelines.draft_spec.names import is_plan, named, ranked, sql_name
from gdfm.pipelines.draft_spec.outcomes import NO, YES
from gdfm.pipelines.draft_spec.sample import Sample
from gdfm.pipelines.draft_spec.stages import Rows, Stage, lost_values, won_values
from gdfm.pipelines.draft_spec.times import Times
from gdfm.pipelines.ingest.table import printable

_MOST_VALUES = 20
_NEARLY_ALL, _FEW = 0.9, 0.02
_ENOUGH_ROWS = 10
_NEUTRAL = (
    rf"{names.CLOSING}|^(date|time)?(end|ended|finished)(at|on|date|time)?$"
    r"|geschlossen|cierre|cerrad|cl[oô]tur|fechad"
)
_SUCCESS = r"^(is|was)?(success(ful)?|succeeded|win)(flag|yn)?$"
_FAILURE = rf"{names.LOST}|{names.GIVEN_UP}"
_AFTER_A_WIN = r"^(customer)?(onboard(ing|ed)|live|implement(ing|ation)|delivered|invoiced)$"
_UNREACHED = r"^no|busy|voicemail|wrongnumber|unreachable"
_UNDECIDED = (
    rf"{names.MIDWAY}|{names.NOT_YET}|^new|open|prospect|propos|negotiat|quot|discover|present"
    r"|sent|review|progress|working|evaluat|analysis|decision|commit|schedul|engag|trial|hold"
    r"|nurtur|duplicate|merged|archiv|invalid|test|deleted|refund"
)


def closing_stage(
    log: Sample, times: Times, later: list[str], stage: Stage | None, draft: Draft
) -> Stage | None:
    """Return the stage that says which closed rows are won. `later` may hold the closing time."""
    stated = log.find(draft.values.get("conversion_time"))
    closing = stated or named(later, *names.CLOSING_FIRST, names.CLOSING)
    closed_rows = None
    if closing and closing in times:
        closed_rows = Rows(
            times[closing].is_not_null(), f"{sql_name(closing)} is not null", closing
        )
    if draft.won is not None:
        return _as_answered(log, closed_rows, draft)
    if not (closing and closed_rows) or _is_settled(log, closing, later, draft):
        return stage
    if stage and stage.won:
        is_neutral = named([closing], _NEUTRAL) and stage.values
        return _with_later_stages(log, times, closing, stage) if is_neutral else stage
    if not named([closing], _NEUTRAL, *names.UPDATED):
        return stage
    others = [name for name in log.names if name not in times]
    return _splitting_stage(log, others, closed_rows, draft) or stage


def _splitting_stage(log: Sample, others: list[str], closed: Rows, draft: Draft) -> Stage | None:
    """Return the stage from a column that splits the closed rows and is tied to being closed."""
    is_closed, closing = closed.are, closed.column
    has_open_rows = (~is_closed).sum() >= _ENOUGH_ROWS
    by_name = ranked(others, _SUCCESS, *names.STAGE, _FAILURE, unless=names.OF_THE_PAST)
    given_sql = f"{draft.given.get('where')} {draft.given.get('columns')}".lower()
    unclear = []
    for name in (
        name for name in ranked([*by_name, *others]) if log.few_values(name, _MOST_VALUES)
    ):
        cells = _cells(log, name)
        of_closed = cells.filter(is_closed)
        # With no open row to compare, only its name ties a column to the closing.
        is_tied = _closed_only(cells, is_closed) or (name in by_name and not has_open_rows)
        if len(_usual_values(of_closed)) < 2 or not is_tied or name.lower() in given_sql:
            continue
        if won := _plainly_won(name, of_closed.unique().sort().to_list(), has_open_rows):
            draft.check(
                f"Check that a row with {closing} is won only where {name} is "
                f"{' or '.join(value or 'blank' for value in won)}."
            )
            return _stage_of(log, name, won, closed)
        unclear.append(name)
    if unclear:
        raise won_question(log, unclear[0], closing)
    return None


def won_question(log: Sample, column: str, closing: str) -> GdfmError:
    cells = _cells(log, column).filter(log.clean(closing).is_not_null())
    counts = cells.alias("value").value_counts(name="n").sort("n", "value", descending=True)
    values = counts["value"].to_list()
    likely = won_values(values)[0] or ranked(values, *names.LIKE_WON)
    text = (
        f"Which values of {column} in {log.table.path} mean won? The rows with {closing} have "
        f"{listed([f'{value!r} ({n:,})' for value, n in counts.iter_rows()], 12)}. "
        "Give a list for several."
    )
    return question(text, f"won.{column}", [], example=next(iter(likely), "VALUE"))


def _is_settled(log: Sample, closing: str, later: list[str], draft: Draft) -> bool:
    """Return whether something other than the closing time says which rows converted."""
    if {"converted", "conversion_delay", "behaviour", "conversion"} & draft.given.keys():
        return True
    if any(log.find(name) == closing for name in draft.given.get("columns") or ()):
        return True
    of_wins = named(later, names.WINS, names.BUYS, names.PAYS, unless=names.MIDWAY)
    is_stated = "conversion_time" in draft.values
    return not is_stated and bool(of_wins or named(draft.given.get("columns") or (), "^wonat$"))


def _as_answered(log: Sample, closed: Rows | None, draft: Draft) -> Stage:
    draft.uses_won = True
    ((stated, values),) = (draft.won or {}).items()
    if not (name := log.find(stated)):
        hint = suggestion(stated, log.names)
        raise GdfmError(printable(f"won: {log.table.path} has no column {stated!r}.{hint}"))
    present = _cells(log, name).unique().sort().to_list()
    wanted = {value.strip().lower().removesuffix(".0") for value in values}
    if missing := wanted - {value.removesuffix(".0") for value in present}:
        text = f"won: no row that was read has {min(missing)!r} in {name}."
        raise question(text, f"won.{name}", present)
    won = [value for value in present if value.removesuffix(".0") in wanted]
    return _stage_of(log, name, won, closed)


def _with_later_stages(log: Sample, times: Times, closing: str, stage: Stage) -> Stage:
    """Add the stages that a deal moves on to once it is won, which keep its closing time."""
    cells, closed_s = _cells(log, stage.column), times[closing]
    won, lost = won_values(stage.values)[0], lost_values(stage.values)
    happened = [s for name, s in times.items() if name != closing and not is_plan(name)]
    past_s = pl.concat([closed_s.filter(cells.is_in(won + lost)), *happened]).max()
    closed = []
    for value in ranked((v for v in stage.values if v not in won + lost), unless=_UNDECIDED):
        own_s = closed_s.filter(cells == value)
        is_planned = past_s is None or (own_s > past_s).sum() > max(1, _FEW * len(own_s))
        if own_s.count() >= _NEARLY_ALL * len(own_s) and not is_planned:
            closed.append(value)
    after = ranked(closed, _AFTER_A_WIN)
    unknown = cells.is_in(ranked(closed, unless=f"{_AFTER_A_WIN}|{_UNREACHED}")).sum()
    # Where every open deal has a planned date, having one says nothing.
    if unknown >= _ENOUGH_ROWS and closed_s.null_count() > _FEW * len(closed_s):
        raise won_question(log, stage.column, closing)
    return replace(stage, won=_having(log, stage.column, won + after)) if after else stage


def _plainly_won(name: str, values: list[str], has_open_rows: bool) -> list[str]:
    """Return those of the closed rows' values that mean won, if nothing is in doubt."""
    # If every row has the time, one that is not lost may just be open.
    marks_losses = has_open_rows and named([name], _FAILURE)
    if {*values} <= {*YES, *NO, ""}:
        if named([name], _SUCCESS):
            return [value for value in values if value in YES]
        return [value for value in values if value not in YES] if marks_losses else []
    if "" in values and marks_losses and named([name], "reason|why|cause"):
        return [""]
    won = won_values(values)[0]
    rest = [value for value in values if value and value not in won]
    return [] if ranked(rest, unless=f"{_FAILURE}|{_UNREACHED}") else won


def _stage_of(log: Sample, name: str, won: list[str], closed: Rows | None) -> Stage:
    cells = _cells(log, name)
    others = [value for value in cells.unique().sort() if value not in won]
    lost = lost_values(others)
    wins = _having(log, name, won)
    if closed:
        lost += _closed_only(cells, closed.are)
        if (wins.are & ~closed.are).any():  # such as "not lost", which open rows are too
            wins = Rows(wins.are & closed.are, f"{wins.sql} and {closed.sql}", name)
    lost = [value for value in others if value in lost]
    losses = _having(log, name, lost) if lost else None
    return Stage(name, [*won, *others], wins, losses, is_certain=True, shares_time=True)


def _closed_only(cells: pl.Series, is_closed: pl.Series) -> list[str]:
    """Return the values that open rows would have by chance, and do not."""
    closed, still_open = cells.filter(is_closed), cells.filter(~is_closed)
    counts = closed.alias("value").value_counts(name="n")
    by_chance = {value: n * len(still_open) / len(closed) for value, n in counts.iter_rows()}
    unseen = [value for value, n in by_chance.items() if (still_open == value).sum() <= _FEW * n]
    return unseen if sum(by_chance[value] for value in unseen) >= _ENOUGH_ROWS else []


def _usual_values(cells: pl.Series) -> list[str]:
    counts = cells.alias("value").value_counts(name="n")
    return counts.filter(pl.col("n") > _FEW * len(cells))["value"].to_list()


def _cells(log: Sample, name: str) -> pl.Series:
    return log.clean(name, "text").str.to_lowercase().fill_null("")


def _having(log: Sample, name: str, values: list[str]) -> Rows:
    texts = ", ".join(map(literal, sorted(values)))
    cell = f"lower(trim({sql_name(name)}::varchar))"
    cell = f"coalesce({cell}, '')" if "" in values else cell
    return Rows(_cells(log, name).is_in(values), f"{cell} in ({texts})", name)
