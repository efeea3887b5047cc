"""Guesses the columns by which an event log's conversions find their clicks."""

import re

import polars as pl

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.draft_spec import names
from gdfm.pipelines.draft_spec.behaviours import behaviours_of, click_value, conversion_value
from gdfm.pipelines.draft_spec.draft import Draft
from gdfm.pipelines.draft_spec.names import named, ranked
from gdfm.pipelines.draft_spec.sample import Sample
from gdfm.pipelines.ingest.values import cleaned

_PLACEHOLDER = (
    r"(?i)^(?:[0-]+(?:\.0)?|-1(?:\.0)?|\?|unknown|anonymous|anon|guest|nil|missing|default)$"
)
_PLACEHOLDER_SHARE, _PLACEHOLDER_ROWS = 0.005, 20
_BLANK_SHARE = 0.001
_MANY_VALUES = 10
_MANY_PEOPLE, _CROWD_SHARE = 100, 0.05


class Events:
    """The start of an event log."""

    def __init__(self, log: Sample, behaviour: str, candidates: list[str]) -> None:
        self._log, self._behaviour = log, behaviour
        self._what = behaviours_of(log, behaviour)
        self._is_conversion = self._what == conversion_value(log, behaviour)
        self._sessions = ranked(candidates, "session(id)?$")
        self._ids = [
            name
            for name in candidates
            if named([name], unless=f"{names.NOT_AN_ID}|{names.CONVERSION_ID}")
            and not names.is_quantity(name)
            and not log.filled(name).str.starts_with("[").any()
            and log.filled(name).n_unique() > (0 if named([name], *names.USER) else 1)
        ]

    def user(self) -> tuple[str, str]:
        """And why. An id that exists only after login cannot lead from a purchase to its click."""
        is_click = self._clicks(None)
        by_name = ranked(self._ids, *names.USER)
        is_few = self._is_conversion.sum() < _PLACEHOLDER_ROWS
        for options, why in (
            ([n for n in by_name if is_few or self._found([n], is_click) > 0.05], "from its name"),
            (self._sessions, "for want of a user, so a later session's conversions are lost"),
            (self._matching(is_click), "weakly, from its values"),
            (by_name, "from its name, though hardly any conversion's has a click"),
        ):
            filled = {name: self._filled(name, is_click) for name in options}
            if (most := max(filled.values(), default=0)) > 0.5:
                user = next(name for name in options if filled[name] >= most - 0.01)
                if passed := [n for n in by_name if self._filled(n, is_click) < most - 0.01]:
                    why += f", since {', '.join(passed)} is blank on more rows"
                return user, why
        raise GdfmError(
            f"{self._log.table.path} is an event log, and needs a column that says who did it, on "
            "both clicks and conversions."
            + (f" {by_name[0]} is blank on most of one of them." if by_name else "")
        )

    def item(self, user: str) -> str | None:
        """One that conversions have too, with the values that clicks have."""
        others = [name for name in self._ids if name != user]
        by_name = ranked(others, *names.ITEM)
        by_values = [
            name
            for name in others
            if (named([name], "id$", unless="campaign") or not self._log.table.has_header)
            and not named([name], *names.USER)
            and self._varies_within(name, user)
        ]
        for name in [*by_name, *by_values]:
            is_click = self._clicks(name)
            if self._filled(name, is_click) <= 0.5:
                continue
            if name in by_name:
                is_few = self._is_conversion.sum() < _PLACEHOLDER_ROWS
                fits = is_few or self._found([name], is_click) > 0.05
            else:
                fits = self._found([user, name], is_click) > self._found([user], is_click) / 2
            if fits:
                return name
        return None

    def nested_item(self) -> tuple[str, str] | None:
        """A list of objects, and the field by which most of its conversions' items are found."""
        found: dict[tuple[str, str], int] = {}
        views = ranked(self._what.drop_nulls().unique(), names.CLICKS)
        for name in self._log.names:
            lists = self._log[name].str.extract(r"(?s)^(\[\s*\{.*)").to_frame("list")
            lists = lists.with_columns(
                is_bought=self._is_conversion, is_viewed=self._what.is_in(views)
            ).drop_nulls()
            fields = re.findall(r'"(\w+)"\s*:', lists["list"][0]) if len(lists) else []
            for field in ranked(fields, *names.ITEM, unless=names.NOT_AN_ID):
                item = pl.col("list").str.extract_all(rf'"{field}"\s*:\s*(?:"[^"]*"|[0-9]+)')
                items = lists.with_columns(item).explode("list", empty_as_null=True).drop_nulls()
                both = items.filter("is_bought").join(items.filter("is_viewed"), "list", "semi")
                found |= {(name, field): len(both)} if len(both) else {}
        return max(found, key=found.__getitem__, default=None)

    def _clicks(self, item: str | None) -> pl.Series:
        click = click_value(self._log, self._behaviour, item)
        return (self._what == (click or "")).fill_null(False)

    def _values(self, name: str) -> pl.Series:
        values = cleaned(self._log[name], "key")
        return values.set(values.is_in(placeholders(values)).fill_null(False), None)

    def _filled(self, name: str, is_click: pl.Series) -> float:
        """On clicks or on conversions, whichever is less."""
        groups = (self._values(name).filter(rows) for rows in (is_click, self._is_conversion))
        return min(values.count() / max(1, len(values)) for values in groups)

    def _found(self, key: list[str], is_click: pl.Series) -> float:
        """The share of conversions that have a click with their key."""
        rows = pl.DataFrame(self._values(name) for name in key)
        conversions = rows.filter(self._is_conversion)
        found = conversions.join(rows.filter(is_click), rows.columns, "semi")
        return len(found) / max(1, len(conversions))

    def _matching(self, is_click: pl.Series) -> list[str]:
        """The columns that might say who, in the log's order."""
        return [
            name
            for name in self._ids
            if not named([name], *names.ITEM, "campaign")
            and self._log.filled(name).n_unique() >= min(_MANY_VALUES, is_click.sum() // 2)
            and self._found([name], is_click) > 0.05
        ]

    def _varies_within(self, name: str, user: str) -> bool:
        rows = pl.DataFrame({"user": self._values(user), "value": self._values(name)}).drop_nulls()
        is_many = rows["value"].n_unique() >= _MANY_VALUES
        return is_many and rows.n_unique() > 1.1 * rows["user"].n_unique()


def placeholders(ids: pl.Series, *, are_people: bool = False) -> list[str]:
    """Those that look like one and are far more frequent than an id, or than any one person."""
    counts = ids.drop_nulls().alias("id").value_counts(sort=True, name="n")
    if counts.is_empty():
        return []
    rows, n = counts["n"], pl.col("n")
    is_frequent = n >= max(_PLACEHOLDER_ROWS * rows[len(rows) // 2], _PLACEHOLDER_SHARE * len(ids))
    is_one = is_frequent & pl.col("id").str.contains(_PLACEHOLDER)
    if are_people and len(counts) >= _MANY_PEOPLE:
        is_one |= n >= max(_PLACEHOLDER_ROWS * rows[4], _CROWD_SHARE * len(ids))
    return counts.filter(is_one)["id"].str.strip_suffix(".0").unique().sort().to_list()


def guess_blank_ids(keys: list[pl.Series], others: list[pl.Series], draft: Draft) -> None:
    """`keys` join clicks and actions. `others` are ids that only a few rows should share."""
    keys = [cleaned(cells, "key") for cells in keys]
    blanks = {value for ids in keys for value in placeholders(ids)}
    for ids in (*keys[:1], *(cleaned(cells, "key") for cells in others)):
        blanks.update(placeholders(ids, are_people=True))
    blanks |= {"" for ids in keys if ids.null_count() > _BLANK_SHARE * len(ids)}
    if blanks:
        note = "Guessed: these stand for no id. Such a click stays, but nothing is joined to it."
        draft.set("blank_ids", sorted(blanks), note)
