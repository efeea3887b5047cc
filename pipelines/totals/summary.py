"""What a load of totals did, in a few lines for the terminal and for Prefect's artifacts."""

from collections import Counter
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from gdfm.data_contracts.manifest import FATES
from gdfm.data_contracts.support.names import listed

_FATES = {
    "read": "Rows of figures",
    "repeat": "Copies of another row of the same pull",
    "cut_weeks": "Rows of a week whose start the export has cut off",
    **{name: FATES[name] for name in ("left_out", "continued", "heading", "totals", "blank")},
    "quarantined": FATES["quarantined"],
}


def describe_totals(result: Mapping[str, Any]) -> str:
    """Describe what `preprocess` or `append` has returned."""
    holdings = describe_pulls(result["summary"], result["period_days"])
    if not (new := result["appended"]):
        return f"There is nothing new, so {result['folder']} stays as it is: {holdings}"
    inputs = result["inputs"][len(result["inputs"]) - new["files"] :]
    fates = sum((Counter(source["accounting"]) for source in inputs), Counter[str]())
    names = listed([PurePath(source["source"]).name for source in inputs], 5) or "no new file"
    lines = [f"{fates.total():>14,}  Input lines, from {names}"]
    lines += [f"{fates[fate]:>14,}  {meaning}" for fate, meaning in _FATES.items() if fates[fate]]
    if new["repeats"]:
        lines.append(
            f"{new['repeats']:,} row(s) repeat a pull that was read before, and count once."
        )
    lines += [
        f"{source['source']} has no date, so it counts as pulled now. If it is older, put its date "
        "in its name or give --until."
        for source in inputs
        if source["dated_by"] == "load"
    ]
    lines += [f"Warning: {warning}" for warning in result["warnings"]]
    if result["loads"] > 1:
        return "\n".join([*lines, f"{result['folder']} now has {holdings}"])
    opening = f"Prepared {result['spec']['name']}: {holdings}"
    return "\n".join([opening, *lines, f"Dataset: {result['folder']}"])


def describe_pulls(summary: Mapping[str, Any], period_days: int) -> str:
    conversions = f"{summary['conversions']:,.2f}".removesuffix(".00")
    text = (
        f"{conversions} conversions in {summary['segments']:,} segment(s) and "
        f"{summary['periods']:,} {'week' if period_days == 7 else 'day'}(s), from "
        f"{summary['first_period']} to {summary['last_period']}.\n"
        f"There are {summary['pulls']:,} pull(s), the last of {summary['last_pull']}."
    )
    if summary["held_back"]:
        text += f" {summary['held_back']:,} later row(s) are held back for an append."
    return text
