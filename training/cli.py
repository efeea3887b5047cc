"""The `train` command. It imports torch only when it runs."""

import argparse
import logging
import os
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.progress import log
from gdfm.training.settings import PRESETS, Settings

DESCRIPTION = "Pretrain a model, then score and learn from the stream, window by window."
METRICS = {"auc": "AUC", "pr_auc": "PR-AUC", "log_loss": "Log loss"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", type=Path, help="a prepared dataset")
    parser.add_argument(
        "--method",
        metavar="NAME",
        help="gdfm (default), sequential (recommended), pretrain, vanilla, oracle, oracle-replay, "
        "fnw, esdfm, defer, dfm, kdedfm, mmdfm, gdfm-alt, gdfm-no-alpha, gdfm-no-beta, "
        "gdfm-no-lambda, or your own as FILE.py:Class",
    )
    parser.add_argument("--out", required=True, metavar="RUN", type=Path, help="the run's folder")
    parser.add_argument("--seed", type=int, help="default: 0")
    parser.add_argument(
        "--resume",
        action="store_true",
        help="carry on from RUN's checkpoint, with its method and settings, or else start",
    )
    parser.add_argument(
        "--checkpoint-every", default=60, metavar="SECONDS", type=float, help="default: 60"
    )
    parser.add_argument("--force", action="store_true", help="even if RUN holds this very run")
    add_model_arguments(parser)
    parser.set_defaults(command=_train)


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    """What every command that trains networks takes."""
    parser.add_argument(
        "--preset",
        choices=PRESETS,
        help="default: paper for a paper dataset, tuned for a strict one",
    )
    add_device_argument(parser)
    add_settings_argument(parser)
    parser.add_argument("-q", "--quiet", action="store_true", help="show no progress")


def add_device_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", default="auto", help="cpu, cuda, cuda:N or auto (default: CUDA where present)"
    )


def add_settings_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help=f"change one setting: {', '.join(setting.name for setting in fields(Settings))}",
    )


def parse_changes(changes: list[str]) -> dict[str, str]:
    for change in changes:
        if "=" not in change:
            raise GdfmError(f"--set {change!r} has no value. Write KEY=VALUE, as in alpha=1.")
    return dict(change.split("=", 1) for change in changes)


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
        lines[1:-1] = ["No scored click has a final label yet. A later --resume will score them."]
    return "\n".join(lines)


def _train(arguments: argparse.Namespace) -> None:
    from torch.distributed import is_torchelastic_launched

    from gdfm.training.run import train

    is_distributed = is_torchelastic_launched()
    is_first = not is_distributed or os.environ["RANK"] == "0"
    if not is_first:
        log.setLevel(logging.WARNING)
    metrics = train(
        arguments.data,
        arguments.out,
        method=arguments.method,
        seed=arguments.seed,
        preset=arguments.preset,
        device=arguments.device,
        settings=parse_changes(arguments.set),
        resume=arguments.resume,
        force=arguments.force,
        checkpoint_every_s=arguments.checkpoint_every,
        distributed=is_distributed,
    )
    if is_first:
        print(describe_run(metrics, arguments.out))
