"""A run's metrics in a few lines, for the terminal and for Prefect's artifacts."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

METRICS = {"auc": "AUC", "pr_auc": "PR-AUC", "log_loss": "Log loss"}
POOLED = {"auc": "Pooled AUC", "log_loss": "Log loss", "calibration": "Mean p over mean y"}
"""These are the metrics that have an interval."""


def format_metric(name: str, value: float | None) -> str:
    return "n/a" if value is None else format(value, ".3f" if name == "calibration" else ".4f")


def format_pooled(name: str, metrics: Mapping[str, Any]) -> tuple[str, str]:
    """Write a pooled metric and its 95% interval, which a run of an earlier release lacks."""
    value = metrics[name] if name == "calibration" else metrics["pooled"][name]
    ends = metrics.get("intervals", {}).get(name) or []
    return format_metric(name, value), " to ".join(format_metric(name, end) for end in ends)


def describe_run(metrics: Mapping[str, Any], out: Path) -> str:
    def row(title: str, values: Mapping[str, float | None]) -> str:
        cells = (format_metric(key, values[key]) for key in METRICS)
        return f"{title:<18}" + "".join(f"{cell:>10}" for cell in cells)

    ranks = f", {metrics['ranks']} ranks" if metrics.get("ranks", 1) > 1 else ""
    lines = [
        f"Trained {metrics['method']} on {metrics['dataset']} under the {metrics['protocol']} "
        f"protocol ({metrics['preset']} preset, seed {metrics['seed']}, {metrics['device']}"
        f"{ranks}): {metrics['stream_steps']:,} stream steps, {metrics['seconds']:.0f} s after "
        "pretraining.",
        " " * 18 + "".join(f"{title:>10}" for title in METRICS.values()),
        row("Mean over windows", metrics),
        row("Pooled", metrics["pooled"]),
        f"Scored {metrics['scored_clicks']:,} clicks in {metrics['windows']:,} windows "
        f"({metrics['one_class_windows']:,} with one class, so no AUC).",
        *_describe_pooled(metrics),
        f"Run: {out} (metrics.json, predictions.parquet, model.pt)",
    ]
    if not metrics["scored_clicks"]:
        cause = metrics.get("not_scored") or "No scored click has a final label yet."
        lines[1:-1] = [f"The model can be used, but has no metrics. {cause}"]
    return "\n".join(lines)


def _describe_pooled(metrics: Mapping[str, Any]) -> list[str]:
    if "intervals" not in metrics:
        return [f"{POOLED['calibration']}: {format_pooled('calibration', metrics)[0]}."]
    lines = [f"From their {metrics['scored_conversions']:,} conversion(s), with 95% intervals:"]
    for name, title in POOLED.items():
        value, interval = format_pooled(name, metrics)
        lines.append(f"  {title:<20}{value:>6}  {interval}".rstrip())
    return lines
