"""Guesses the columns by which conversions find their clicks, in one log or across files."""

import re

import polars as pl

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import listed, plain_name
from gdfm.pipelines.draft_spec import names
from gdfm.pipelines.draft_spec.behaviours import are_conversions, behaviours_of, click_values
from gdfm.pipelines.draft_spec.draft import Draft, question
from gdfm.pipelines.draft_spec.names import named, ranked
from gdfm.pipelines.draft_spec.sample import Sample
from gdfm.pipelines.ingest.table import matches

_PLACEHOLDER = (
    r"(?i)^(?:[0-]+(?:\.0)?|-1(?:\.0)?|\?|unknown|anonymous|anon|guest|nil|missing|default)$"
)
_PLACEHOLDER_SHARE, _PLACEHOLDER_ROWS = 0.005, 20
_BLANK_SHARE = 0.001
_MANY_VALUES = 10
_MANY_PEOPLE, _CROWD_SHARE = 100, 0.05


class Events:
    """The start of an event log."""

    def __init__(self, log: Sample, behaviour: str, candidates: list[str], draft: Draft) -> None:
        self._log, self._behaviour, self._draft = log, behaviour, draft
        self._what = behaviours_of(log, behaviour)
        self._is_conversion = are_conversions(log, behaviour, draft)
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
        """Return the user's column, and why it was chosen.

        An id that exists only after login cannot lead from a purchase to its click.
        """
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
        blank = f" {by_name[0]} is blank on most of one of them." if by_name else ""
        raise question(
            f"{self._log.table.path} is an event log. Which column says who did it, on both clicks "
            f"and conversions?{blank}",
            "user",
            [name for name in self._ids if name not in by_name],
        )

    def tied_ids(self, user: str | None) -> tuple[str, str] | None:
        """Return the id on the clicks, and a second one through which more conversions find one."""
        is_click, by_name = self._clicks(None), ranked(self._ids, *names.USER, "^account(id)?$")
        filled = {name: self._values(name).filter(is_click).count() for name in by_name}
        most = max(filled.values(), default=0)
        on_clicks = [name for name in by_name if filled[name] >= 0.99 * most > is_click.sum() / 2]
        if not (user := user or next(iter(on_clicks), None)):
            return None
        gains = {}
        for alias in (name for name in by_name if name != self._log.find(user)):
            rows = pl.DataFrame({"user": self._values(user), "alias": self._values(alias)})
            clicked = rows.filter(is_click).select("user")
            ties = rows.drop_nulls().join(clicked, "user", "semi")
            missed = rows.filter(self._is_conversion).join(clicked, "user", "anti")
            gains[alias] = len(missed.join(ties, "alias", "semi"))
        best = max(gains, key=gains.__getitem__, default=None)
        return (user, best) if best and gains[best] else None

    def item(self, user: str) -> str | None:
        """Return the item's column, which conversions must have too, with the clicks' values."""
        others = [n for n in self._ids if n not in (user, self._draft.values.get("user_alias"))]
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
        """Return a list of objects, and the field by which most bought items are found."""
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
        clicks = click_values(self._log, self._behaviour, item, self._draft)
        return self._what.is_in(clicks).fill_null(False)

    def _values(self, name: str) -> pl.Series:
        values = self._log.clean(name, "key")
        return values.set(values.is_in(placeholders(values)).fill_null(False), None)

    def _filled(self, name: str, is_click: pl.Series) -> float:
        """Return the share of clicks or of conversions with a value, whichever is less."""
        groups = (self._values(name).filter(rows) for rows in (is_click, self._is_conversion))
        return min(values.count() / max(1, len(values)) for values in groups)

    def _found(self, key: list[str], is_click: pl.Series) -> float:
        """Return the share of conversions that have a click with their key."""
        rows = pl.DataFrame(self._values(name) for name in key)
        conversions = rows.filter(self._is_conversion)
        found = conversions.join(rows.filter(is_click), rows.columns, "semi")
        return len(found) / max(1, len(conversions))

    def _matching(self, is_click: pl.Series) -> list[str]:
        """Return the columns that might say who, in the log's order."""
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
    """Return the ids that seem to stand for none, by their spelling or their frequency."""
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
    """Set `blank_ids`. `keys` join clicks and actions; few rows should share any of `others`."""
    blanks = {value for ids in keys for value in placeholders(ids)}
    for ids in (*keys[:1], *others):
        blanks.update(placeholders(ids, are_people=True))
    blanks |= {"" for ids in keys if ids.null_count() > _BLANK_SHARE * len(ids)}
    if blanks:
        note = "Guessed: these stand for no id. Such a click stays, but nothing is joined to it."
        draft.set("blank_ids", sorted(blanks), note)


def join_columns(
    clicks: Sample, conversions: Sample, times: list[str], draft: Draft
) -> tuple[str, str]:
    """Return a column that is unique among clicks, and the conversions' that refers to it."""

    def score(name: str, other: str) -> float:
        found = conversions.filled(other).is_in(clicks.filled(name).implode()).sum()
        share = float(found) / len(conversions.cells)
        # Two tables' own row numbers overlap too, and so do any small whole numbers.
        if plain_name(other) == "id" or not named([other], "id$|key|ref|click|token"):
            return share / 2 if plain_name(name) != plain_name(other) else share / 2 + 0.01
        return share + (plain_name(name) == plain_name(other)) + ("click" in plain_name(other))

    unique = [name for name in clicks.names if name not in times and _is_unique(clicks, name)]
    others = [
        n for n in conversions.names[:100] if n not in times and not named([n], names.CONVERSION_ID)
    ]
    if click_id := clicks.find(draft.values.get("click_id")):
        unique = [click_id]
    if reference := conversions.find(draft.values.get("conversion_click_id") or click_id):
        if click_id:
            return click_id, reference
        others = [reference]
    # A column that both have refers to its namesake, unless it is a table's own `id`.
    scores = {
        (name, other): score(name, other)
        for name in unique[:20]
        for other in others
        if clicks.find(other) in (None, name) or plain_name(other) == "id" or reference
    }
    best = max(scores, key=scores.__getitem__, default=None)
    if best is None or scores[best] < 0.05:
        shared = [name for name in clicks.names if name not in times and matches(name, others)]
        remedy = "Pass the files of one log."
        if shared:
            remedy = (
                f"Both have {listed(shared)}, but none of those tells clicks apart. If several do "
                "together, join them under the spec's `columns`, and give that as its click_id."
            )
        raise GdfmError(
            f"{clicks.table.path} and {conversions.table.path} have different columns, and share "
            f"no click id to join them by. {remedy}"
        )
    return best


def _is_unique(clicks: Sample, name: str) -> bool:
    """Return whether a column tells clicks apart, not counting placeholders and blanks."""
    ids = clicks.filled(name)
    ids = ids.filter(~ids.is_in(placeholders(ids, are_people=True)))
    if named([name], "id$") and (
        created := named(clicks.names, "click(ed)?(at|time)", names.STARTS[0])
    ):
        # The versions of a row share both.
        versions = pl.DataFrame({"id": clicks.clean(name), "created": clicks[created]})
        ids = versions.filter(pl.col("id").is_in(ids.implode())).unique()["id"]
    return ids.n_unique() > 0.9 * len(ids) and 10 * len(ids) > len(clicks.cells)
