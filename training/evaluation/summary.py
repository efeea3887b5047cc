"""A run's metrics in a few lines, for the terminal and for Prefect's artifacts."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

METRICS = {"auc": "AUC", "pr_auc": "PR-AUC", "log_loss": "Log loss"}


def describe_run(metrics: Mapping[str, Any], out: Path) -> str:
    def row(title: str, values: Mapping[str, float | None]) -> str:
        cells = ("n/a" if values[key] is None else f"{values[key]:.4f}" for key in METRICS)
        return f"{title:<18}" + "".join(f"{cell:>10}" for cell in cells)

    calibration = "n/a" if metrics["calibration"] is None else f"{metrics['calibration']:.3f}"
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
        f"({metrics['one_class_windows']:,} with one class, so no AUC). "
        f"Mean p over mean y: {calibration}.",
        f"Run: {out} (metrics.json, predictions.parquet, model.pt)",
    ]
    if not metrics["scored_clicks"]:
        lines[1:-1] = [
            "No scored click has a final label yet. Carry on when they have, to get metrics."
        ]
    return "\n".join(lines)
