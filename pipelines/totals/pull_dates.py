"""Finds the date of a pull in its file's name."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime
from pathlib import PurePath

from gdfm.data_contracts.support.errors import GdfmError

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_YEAR, _GAP = "20[0-9]{2}", "[-_., ]"
_DATE = re.compile(
    rf"(?<![0-9])(?:{_YEAR}{_GAP}[0-9]{{1,2}}{_GAP}[0-9]{{1,2}}"
    rf"|{_YEAR}[01][0-9][0-3][0-9](?=(?:[0-9]{{4}}|[0-9]{{6}})?(?![0-9]))"
    rf"|[0-9]{{1,2}}{_GAP}[0-9]{{1,2}}{_GAP}{_YEAR}"
    rf"|[0-9]{{1,2}}{_GAP}?{_MONTH}{_GAP}*{_YEAR}"
    rf"|(?<![a-z]){_MONTH}{_GAP}*[0-9]{{1,2}}{_GAP}+{_YEAR})"
)
_SAYS_PULL = re.compile(r"(pull(ed)?|exported|downloaded|generated|as.?of)([\W_]*(on|at))?[\W_]*$")
_ORDERS = ("%d %m %Y", "%m %d %Y")
_REMEDY = (
    "Put the date of the pull in its name, as in pulled-2024-03-15.csv, or load it alone with "
    "--until DATE."
)


def day_orders(names: Iterable[str], time_format: str) -> list[str]:
    """List the orders of day and month that fit all these names and the spec's own dates."""
    texts = [match[0] for name in names for match in _dates_in(name)]
    readable = [text for text in texts if _readings(text, _ORDERS)]
    orders = [order for order in _ORDERS if all(_readings(text, [order]) for text in readable)]
    if len(orders) > 1 and time_format[:2] in ("%d", "%m"):
        return [order for order in orders if order[:2] == time_format[:2]]
    return orders or list(_ORDERS)


def date_in_name(name: str, orders: list[str], last_period: date | None) -> date | None:
    """Return the date of the pull, or None if the name has none. Refuse a name that is unclear."""
    found = [match for match in _dates_in(name) if _readings(match[0], orders)]
    found = [m for m in found if _SAYS_PULL.search(m.string[: m.start()])] or found
    dates = set()
    for match in found:
        readings = _readings(match[0], orders)
        possible = {day for day in readings if day >= (last_period or day)} or readings
        if len(possible) > 1:
            raise GdfmError(f"{name}: {match[0]} may have its day or its month first.\n{_REMEDY}")
        dates |= possible
    # Two dates are a range, which need not end at the pull. A third, the latest, is the pull.
    if len(found) == 2 and len(dates) == 2:
        raise GdfmError(
            f"{name} has two dates in its name, and neither need be that of the pull.\n{_REMEDY}"
        )
    return max(dates, default=None)


def _dates_in(name: str) -> list[re.Match[str]]:
    """Look in the file's own name, and then at a folder that is named for a date."""
    path = PurePath(name.lower())
    if re.fullmatch("table-[0-9a-f]{12}", path.name):  # one that was passed from Python
        return []
    of_folder = _DATE.fullmatch(path.parent.name)
    return list(_DATE.finditer(path.name)) or ([of_folder] if of_folder else [])


def _readings(text: str, orders: Iterable[str]) -> set[date]:
    words = re.findall("[0-9]+|[a-z]+", text)
    spaced = " ".join(word[:3] if word.isalpha() else word for word in words)
    dates = set()
    for form in ("%Y %m %d", "%Y%m%d", "%d %b %Y", "%b %d %Y", *orders):
        with suppress(ValueError):
            dates.add(datetime.strptime(spaced, form).date())
    return dates
