"""A prepared dataset in a few lines, for the terminal and for Prefect's artifacts."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from gdfm.data_contracts.manifest import FATES
from gdfm.data_contracts.support.times import format_moment


def describe_fates(fates: Mapping[str, int], reasons: Mapping[str, int] | None = None) -> str:
    causes = ", ".join(f"{count:,} {reason}" for reason, count in (reasons or {}).items())
    return "\n".join(
        f"{fates.get(fate, 0):>14,}  {meaning}"
        for fate, meaning in FATES.items()
        if fates.get(fate, 0) > 0 or fate == "quarantined"
    ) + f" ({causes})" * bool(causes)


def describe_warnings(warnings: Iterable[str]) -> str:
    return "".join(f"Warning: {warning}\n" for warning in warnings)


def describe_dataset(manifest: Mapping[str, Any], out: Path) -> str:
    lines = sum(source["lines"] for source in manifest["inputs"])
    names = [Path(source["source"]).name for source in manifest["inputs"]]
    inputs = ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if names[5:] else "")
    return (
        f"Prepared {manifest['spec']['name']} under the {manifest['protocol']} protocol: "
        f"{_totals(manifest)}\n{lines:>14,}  Input lines, from {inputs}\n"
        f"{describe_fates(manifest['accounting'], manifest['quarantine_reasons'])}\n"
        f"{describe_warnings(manifest['warnings'])}"
        f"Dataset: {out}\nReport:  {out / 'validation' / 'index.html'}"
    )


def describe_append(manifest: Mapping[str, Any], data: Path) -> str:
    if not (new := manifest["appended"]):
        return f"There is nothing new, so {data} stays as it is: {_totals(manifest)}"
    lost = new["unmatched_conversions"]
    return (
        f"Appended {new['clicks']:,} clicks and {new['conversions']:,} conversions, from "
        f"{new['files']:,} new file(s) and what was held back."
        + f" {lost:,} more conversions found no open click."
        * bool(lost)
        + f"\n{describe_fates(new['accounting'], new['quarantine_reasons'])}\n"
        f"{describe_warnings(manifest['warnings'])}{data} now has {_totals(manifest)}"
    )


def _totals(manifest: Mapping[str, Any]) -> str:
    summary = manifest["summary"]
    until = format_moment(manifest["complete_until"], manifest["spec"]["time_zone"])
    awaited = sum(held["rows"] for held in manifest["held"] if held["kind"] == "outcomes")
    return (
        f"{summary['clicks']:,} clicks ({summary['pretrain_clicks']:,} in pretraining), "
        f"{summary['conversions']:,} conversions, {summary['open_clicks']:,} clicks still open.\n"
        f"Complete up to {until}."
        + f" {awaited:,} clicks' rows hold a later action, which is held back."
        * bool(awaited)
    )
