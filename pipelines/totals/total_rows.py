"""Tells the rows that add up other rows from those of a segment, whatever that is called."""

from collections.abc import Sequence

import polars as pl

from gdfm.pipelines.ingest.table import cell
from gdfm.pipelines.totals.cells import Cells

_WORD = (
    r"(?:(?:grand |sub-?)?totals?|total results|total général|sum|summe|gesamt(?:summe|ergebnis)?"
    r"|合[计計])(?:(?::| - | of | \()[^,;|\t\"]*)?"
)
_TOTAL = rf"(?i)^{_WORD}$"
TOTAL_IN_A_LINE = rf"(?i)(?:^|[,;|\t])[\" ]*{_WORD}[\" ]*(?:$|[,;|\t])"
_GOOGLE_TOTAL = (
    r"(?i)^total: (?:account|(?:.* )?campaigns|(?:.* )?ad groups|(?:.* )?ads|(?:.* )?keywords"
    r"|search|display|video|shopping|performance max|demand gen|app|smart|experiments)$"
)
_MARK, _PULL = pl.col("mark"), "reported_on"


def signs_of_totals(cells: Cells, periods: pl.Series) -> pl.DataFrame:
    """Return what each row's text shows.

    `mark` is its first cell that says something like `Total`, `has_period` whether it names any
    date, and `lacks_a_name` whether it is blank in a column of words.
    """
    columns = [pl.col(cell(place)) for place in range(len(cells.names))]
    return cells.rows.select(
        mark=pl.coalesce(pl.when(column.str.contains(_TOTAL)).then(column) for column in columns),
        has_period=(periods.str.contains("[0-9]") & ~periods.str.contains(_TOTAL)).fill_null(False),
        lacks_a_name=pl.any_horizontal(
            column.is_null() & column.str.contains(r"\p{L}").any() for column in columns
        ),
    )


def are_totals(rows: pl.DataFrame, segments: list[str], figures: list[str]) -> pl.Series:
    """Judge typed rows that have those signs, and the `days` of a range.

    A row that has a date and a name is a total only if Google Ads calls it one, or if it adds up.
    """
    has_no_period = ~pl.col("has_period") | (pl.col("days") > 7).fill_null(False)
    has_no_name = pl.all_horizontal(True, *(pl.col(name).is_null() for name in segments))
    is_marked = _MARK.is_not_null()
    is_plainly_one = (
        (is_marked & (has_no_period | (has_no_name & bool(segments))))
        | _MARK.str.contains(_GOOGLE_TOTAL)
        | (~pl.col("has_period") & has_no_name & bool(segments))
    )
    rows = rows.with_columns(is_total=is_plainly_one.fill_null(False))
    is_rest = ~pl.col("is_total")
    if rows.select((is_marked & is_rest).any()).item():
        groups = [[_PULL, "period", *segments[:end]] for end in range(len(segments) + 1)]
        adds_up = pl.any_horizontal(_adds_up(figures, is_rest & ~is_marked, by) for by in groups)
        rows = rows.with_columns(adds_up=adds_up).with_columns(
            is_total=pl.col("is_total") | (is_marked & pl.col("adds_up").all().over("mark"))
        )
    # Meta puts the totals first, in a row with no name.
    is_first = pl.col("line") == pl.col("line").min().over(_PULL)
    is_nameless_first = is_first & pl.col("lacks_a_name")
    rows = rows.with_columns(
        may_be=(has_no_name & is_first if segments else is_nameless_first | has_no_period)
        & pl.any_horizontal(pl.col(figures) > 0)
    )
    adds_up = _adds_up(figures, is_rest & ~pl.col("may_be"), [_PULL])
    return rows.select((pl.col("is_total") | (pl.col("may_be") & adds_up)).fill_null(False))[:, 0]


def _adds_up(figures: list[str], is_part: pl.Expr, by: list[str]) -> pl.Expr:
    """Say whether each of a row's figures is the sum of its group's parts, but for rounding."""
    sums = {name: (pl.col(name) * is_part).sum().over(by) for name in figures}
    return is_part.any().over(by) & pl.all_horizontal(
        ((pl.col(name) - total).abs() <= 0.002 * total.abs() + 0.05).fill_null(True)
        for name, total in sums.items()
    )


def sums_of_others(reports: pl.DataFrame, place: int) -> Sequence[str | None]:
    """List the values of one segment's column that have about the conversions of all the others."""
    when, conversions = ["period", _PULL], pl.col("conversions")
    sums = reports.group_by(*when, name=pl.col("segment").list.get(place)).agg(conversions.sum())
    sums = sums.with_columns(gap=(conversions.sum().over(when) - 2 * conversions).abs())
    judged = sums.group_by("name").agg(
        pl.sum("gap", "conversions"), figures=(conversions > 0).sum()
    )
    judged = judged.filter(pl.col("figures") >= 3)
    if len(judged) < 3:  # two segments may well be alike
        return []
    return judged.filter(pl.col("gap") <= 0.02 * conversions)["name"].to_list()
