"""Recognises a report of totals by day or week, and drafts its spec."""

import polars as pl

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.quoting import identifier, literal
from gdfm.data_contracts.support.times import DAY_S, END_OF_TIME_S, ISO
from gdfm.pipelines.draft_spec import names
from gdfm.pipelines.draft_spec.draft import Draft, question
from gdfm.pipelines.draft_spec.names import ranked
from gdfm.pipelines.draft_spec.sample import Sample
from gdfm.pipelines.draft_spec.time_formats import typed_zone
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.ingest.times import to_seconds
from gdfm.pipelines.totals import store
from gdfm.pipelines.totals.cells import DASHES, date_formats, decimal_mark, ends_of_periods
from gdfm.pipelines.totals.loading import read_pulls
from gdfm.pipelines.totals.reading import METRIC, NUMBER, read_report
from gdfm.pipelines.totals.spend import COST_NAMES, DAY_NAMES, columns_called
from gdfm.pipelines.totals.total_rows import sums_of_others

_PERIOD = (
    *DAY_NAMES[:2],
    r"(by|segments\.)?week(of|start(ing|date)?|commencing|beginning)?|woche|referencedate",
    DAY_NAMES[2],
    r"report(ing)?date",
)
_PULL = (
    r"(date)?(report(ed)?|pull(ed)?|export(ed)?|extract(ed)?|fetch(ed)?|(down)?load(ed)?|snapshot"
    r"|sync(ed)?|retrieved|run|asof)(on|at|date|day|time)?",
)
_CONVERSIONS = (
    r"(total|num|n|metrics\.)?conv(ersions?|s|\.)?(count|sofar)?|konversionen",
    r"(total|num|n|website)?(purchases|orders|leads|installs|signups|bookings|transactions)",
    r"results|keyevents|all\.?conv(ersions|\.)?",
)
_MONEY = r"(\(.{1,3}\)|usd|eur|gbp)?"
_OPTIONAL = {
    "clicks": (r"(total|num|n|metrics\.)?clicks|klicks", r"linkclicks", r"clicks\(.*\)"),
    "value": (
        rf"(total|metrics\.)?(conv\.?|conversions?|(website)?purchases?(conversion)?)value{_MONEY}",
        rf"(total|purchase)?(revenue|value|resultsvalue){_MONEY}",
    ),
    "cost": COST_NAMES,
}
_SEGMENT = (r"(segments\.)?campaign\.?(name)?|kampagne", r"campaign\.?id", r"ad(set|group)(name)?")
_OF_ONE_CLICK = (
    r"^(click|session|event|order|transaction|conversion|lead|user|visitor|customer|client)id$",
    r"^(id|uid|user|visitor|customer|ip|[gf]b?clid|converted|isconverted|isattributed)$",
    r"^(conv(ersion)?|purchase|order|sale|install|click|event)(time|timestamp|ts|at)$",
    r"^(conv(ersion)?|purchase|order|sale|install)date$",
    names.DELAY,
)
_OF_A_CAMPAIGN = r"^(reporting|campaign|date)?(start|end|stop)s?(date)?$"
_NOT_A_SEGMENT = r"status|state$|delivery|currency|budget|indicator|setting|strategy"
_USUAL_WINDOW_DAYS = 30


def report_columns(kinds: list[Sample], shapes: list[str], draft: Draft) -> dict[str, str] | None:
    """Return the columns of a report of totals by their fields, or None for a log of clicks."""
    log, is_stated = kinds[0], shapes == ["totals"]
    # Google Ads calls an account a customer.
    others = [name for name in log.names if name.lower() != "customer id"]
    if not is_stated and (
        "totals" not in shapes or len(kinds) > 1 or ranked(others, *_OF_ONE_CLICK)
    ):
        return None
    given = {
        field: log.find(draft.given[field]) or ""
        for field in ("period", "reported_time", "conversions", *_OPTIONAL)
        if field in draft.given
    }
    called = columns_called(log.names, _PERIOD)
    periods = [name for name in called if _holds_dates(log, name, draft.time_format(name))]
    periods = [given["period"]] if given.get("period") else periods
    if not periods and is_stated:
        dates = [name for name in log.names if _holds_times(log, name)]
        raise question(f"Which column of {log.table.path} has the day or week?", "period", dates)
    if not periods:
        return None
    found = {"period": periods[0]}
    times = [name for name in log.names if name != periods[0] and _holds_times(log, name)]
    if pulls := columns_called(times, _PULL):
        found["reported_time"] = pulls[0]
    calendar = ranked(times, _OF_A_CAMPAIGN, "^(week|month|quarter)$")
    if set(times) - {*pulls, *calendar, *given.values()} and not is_stated:
        return None
    numbers = [
        name for name in log.names if name not in (*periods, *times) and _holds_figures(log, name)
    ]
    for field, patterns in {"conversions": _CONVERSIONS, **_OPTIONAL}.items():
        if fitting := columns_called(numbers, patterns):
            found[field] = fitting[0]
    counts = [n for n in numbers if n not in found.values() and not names.has_word(n, names.LABEL)]
    if pulls and len(counts) == 1:
        found.setdefault("conversions", counts[0])
    found = {field: name for field, name in (found | given).items() if name}
    if is_stated and "conversions" not in found:
        text = f"Which column of {log.table.path} has the conversions so far?"
        raise question(text, "conversions", counts)
    return found if "conversions" in found else None


def draft_totals(engine: Engine, log: Sample, columns: dict[str, str], draft: Draft) -> None:
    draft.set("shape", "totals", "Guessed: a report by day or week, with no row for a click.")
    draft.set("period", columns["period"])
    if pull := columns.get("reported_time"):
        draft.set("reported_time", pull, "Guessed: the date on which a row was pulled.")
    else:
        draft.comment(
            "No column has the date of the pull, so the file's name or the load gives it."
        )
    _set_time_formats(log, [*filter(None, (columns["period"], pull))], draft)
    draft.gap()
    figures = {field: columns[field] for field in ("conversions", *_OPTIONAL) if field in columns}
    for field, name in figures.items():
        draft.set(field, name, "Guessed: the period's count so far." * (field == "conversions"))
    cells = [log.filled(name) for name in figures.values()]
    if log.table.dialect.separator and (mark := decimal_mark(cells)):
        draft.set("decimal", mark)
    elif log.table.dialect.separator and pl.concat(cells).str.contains("[.,]").any():
        mark = "," if pl.concat(cells).str.contains(".", literal=True).any() else "."
        draft.set("decimal", mark, "Guessed: three digits after a mark are thousands.")
    segments = _set_segments(log, list(columns.values()), draft)
    draft.gap()
    reports = _reports(engine, log, draft)
    conditions = [
        f"{identifier(name)} is distinct from {'null' if value is None else literal(value)}"
        for place, name in enumerate(segments)
        for value in sums_of_others(reports, place)
    ]
    for condition in conditions:
        draft.require(
            condition, "Guessed: this has about the sum of the others, so it is their total."
        )
    days, note = _label_window(reports)
    draft.set("label_window", f"{days}d", note)


def _holds_dates(log: Sample, name: str, time_format: str | None) -> bool:
    """Say whether a column has dates or ranges of them, with no time of day."""
    cells = log.filled(name).unique(maintain_order=True).head(5_000)
    formats = [*date_formats(cells), *filter(None, [time_format])]
    days_s = to_seconds(ends_of_periods(cells)["first"], formats[0], "UTC") if formats else None
    return days_s is not None and days_s.count() > 0 and bool((days_s % DAY_S == 0).all())


def _holds_times(log: Sample, name: str) -> bool:
    cells = log.filled(name).unique(maintain_order=True).head(500)
    is_named_so = ranked([name], "time|date|stamp") or names.has_word(name, "at|on|ts|day")
    # Any count would do as seconds, so a mere number needs a fitting name and five digits.
    like_a_time = "[0-9][-/.: ].*[-/.: ][0-9]" + ("|^[0-9]{5}" if is_named_so else "")
    cells = cells.filter(cells.str.contains(like_a_time))
    return bool(date_formats(cells))


def _holds_figures(log: Sample, name: str) -> bool:
    cells = log.filled(name)
    is_figure = cells.str.contains(NUMBER) & (cells.str.contains("[0-9]") | cells.is_in(DASHES))
    return is_figure.sum() >= 0.8 * len(cells)


def _set_time_formats(log: Sample, columns: list[str], draft: Draft) -> None:
    formats = {}
    for name in columns:
        cells, stated = log.filled(name), draft.time_format(name)
        fitting = date_formats(cells)
        if stated and (len(fitting) != 1 or stated in fitting):
            fitting = [stated]
        if len(fitting) > 1:
            raise GdfmError(
                f"The dates in {name}, such as {cells[0]!r}, may be {' or '.join(fitting)}.\n"
                f"Say which, as in --time-format '{fitting[0]}'."
            )
        if not fitting:
            text = f"{name} does not read as dates. How are they written?"
            raise question(text, "time_format", [], example="%d/%m/%Y")
        formats[name] = fitting[0]
    if len(set(formats.values())) > 1:
        draft.replace("time_format", formats)
    elif formats[columns[0]] != ISO:
        draft.set("time_format", formats[columns[0]])
    of_title = log.table.dialect.time_zone
    zone = of_title if "/" in of_title else typed_zone(log, columns[0])
    draft.set("time_zone", zone or "UTC", "" if zone else "Assumed. Give the account's own zone.")


def _set_segments(log: Sample, used: list[str], draft: Draft) -> list[str]:
    labels = [
        name
        for name in ranked(log.names, unless=_NOT_A_SEGMENT)
        if name not in used
        and len(log.filled(name))
        and not _holds_times(log, name)
        and (not _holds_figures(log, name) or names.has_word(name, names.LABEL + "|name"))
        and not (_holds_figures(log, name) and METRIC.search(name.lower()))
    ]
    segments = columns_called(labels, _SEGMENT)[:1] or labels
    note = "The rows of one pull add up over any other column."
    segments = draft.set("segments", segments, note) or []
    if others := [name for name in labels if name not in segments]:
        draft.comment(f"These could be segments too: {', '.join(others)}.")
    return segments


def _reports(engine: Engine, log: Sample, draft: Draft) -> pl.DataFrame:
    """Read the pulls by the draft so far, as preprocessing would."""
    spec = draft.spec(label_window="1d")
    try:
        rows = read_pulls(engine, store.TotalsManifest(spec), log.sources, None, 0)[1]
    except GdfmError as error:
        report = read_report(engine, log.sources[0], spec)  # any fault but the pulls' dates stops
        assert report
        draft.check(f"Before preparing: {' '.join(str(error).splitlines())}")
        return report.rows
    return store.standing(rows, END_OF_TIME_S)


def _label_window(reports: pl.DataFrame) -> tuple[int, str]:
    """Return the days for which the figures keep changing, and the reason in words."""
    is_weekly = reports["period"].dt.weekday().n_unique() == 1 < reports["period"].n_unique()
    same_row = store.same_as_neighbour(["period", "segment"])
    ages = reports.with_columns(
        age=(pl.col("reported_on") - pl.col("period")).dt.total_days() - 6 * is_weekly,
        has_changed=same_row
        & (pl.col("conversions").diff() != 0)
        & ~store.same_as_neighbour(["reported_on"]),
    )
    changed, oldest, has_dropped_out = ages.select(
        changed=pl.col("age").filter("has_changed").max(),
        oldest=pl.col("age").filter(same_row).max(),
        dropped=pl.col("reported_on").filter(pl.col("period") == pl.min("period")).max()
        < pl.max("reported_on"),
    ).row(0)
    if changed is None or (changed == oldest < _USUAL_WINDOW_DAYS and not has_dropped_out):
        note = "Assumed, since the pulls do not show yet when the figures stop changing."
        return _USUAL_WINDOW_DAYS, f"{note} Give the platform's conversion window."
    days = min(max(changed, 1), 365)
    if changed == oldest:
        return days, "The figures still change at this age, and no pull goes further back."
    return days, "The figures stopped changing this long after their period."
