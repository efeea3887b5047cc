"""A prepared dataset in a few lines, for the terminal and for Prefect's artifacts."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from gdfm.data_contracts._manifest import FATES


def describe_fates(fates: Mapping[str, int]) -> str:
    return "\n".join(
        f"{fates.get(fate, 0):>14,}  {meaning}"
        for fate, meaning in FATES.items()
        if fates.get(fate) or fate == "quarantined"
    )


def describe_warnings(warnings: Iterable[str]) -> str:
    return "".join(f"Warning: {warning}\n" for warning in warnings)


def describe_dataset(manifest: Mapping[str, Any], out: Path) -> str:
    summary = manifest["summary"]
    reasons = ", ".join(f"{n:,} {reason}" for reason, n in manifest["quarantine_reasons"].items())
    lines = sum(source["lines"] for source in manifest["inputs"])
    names = [Path(source["source"]).name for source in manifest["inputs"]]
    inputs = ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if names[5:] else "")
    return (
        f"Prepared {manifest['spec']['name']} under the {manifest['protocol']} protocol: "
        f"{summary['clicks']:,} clicks ({summary['pretrain_clicks']:,} in pretraining), "
        f"{summary['conversions']:,} conversions, {summary['open_clicks']:,} clicks still open.\n"
        f"{lines:>14,}  Input lines, from {inputs}\n"
        f"{describe_fates(manifest['accounting'])}{f' ({reasons})' if reasons else ''}\n"
        f"{describe_warnings(manifest['warnings'])}"
        f"Dataset: {out}\nReport:  {out / 'validation' / 'index.html'}"
    )
