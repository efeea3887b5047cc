"""`gdfm predict`, `export`, `refresh` and `rollback`. Each imports what it needs when it runs."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gdfm.pipelines.cli import data
from gdfm.pipelines.reports.summaries import describe_append
from gdfm.training.cli import (
    add_device_argument,
    add_settings_argument,
    describe_run,
    parse_changes,
)

_RUN_HELP = "a run's folder, or a folder of published models"
_LISTED_SHARE = 0.05


def predict_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=Path, help=_RUN_HELP)
    parser.add_argument("raw", metavar="RAW", nargs="+", help="clicks, in the form of the log")
    parser.add_argument("--out", required=True, metavar="FILE", type=Path, help=".csv or .parquet")
    parser.add_argument(
        "--data", metavar="DATA", type=Path, help="for Taobao's history, if the dataset has moved"
    )
    add_device_argument(parser)
    data.add_max_bad_share(parser)
    data.add_quiet(parser)
    parser.set_defaults(command=_predict)


def _predict(arguments: argparse.Namespace) -> None:
    from gdfm.pipelines.serving.predict import predict

    result = predict(
        arguments.run,
        arguments.raw,
        arguments.out,
        data=arguments.data,
        device=arguments.device,
        max_bad_share=arguments.max_bad_share,
    )
    print(
        f"Wrote the scores of {result['clicks'] - result['bad_rows']:,} clicks to {arguments.out}"
    )


def export_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=Path, help=_RUN_HELP)
    parser.add_argument("--out", required=True, metavar="DIR", type=Path, help="a folder")
    parser.set_defaults(command=_export)


def _export(arguments: argparse.Namespace) -> None:
    from gdfm.pipelines.serving.export import EXPORT_FILES, export

    print(f"Wrote {', '.join(EXPORT_FILES)} to {export(arguments.run, arguments.out)}")


def refresh_arguments(parser: argparse.ArgumentParser) -> None:
    data.add_append_arguments(parser, default_until="latest")
    parser.add_argument(
        "--run", required=True, metavar="RUN", type=Path, help="where training carries on"
    )
    parser.add_argument(
        "--models", required=True, metavar="DIR", type=Path, help="where models are published"
    )
    parser.add_argument(
        "--holdout",
        metavar="DURATION",
        help="the newest clicks, which judge the model before it learns from them (default: three "
        "stream windows and the first revealing time)",
    )
    parser.add_argument(
        "--max-loss-increase",
        default=0.01,
        metavar="SHARE",
        type=float,
        help="over the published model's log loss on early reveals (default: 0.01)",
    )
    parser.add_argument(
        "--max-miscalibration",
        default=1.5,
        metavar="RATIO",
        type=float,
        help="between the expected and the seen conversions of a segment (default: 1.5)",
    )
    parser.add_argument(
        "--segments",
        default=[],
        metavar="COLUMN",
        nargs="+",
        help="raw columns to check calibration by (default: the five with the fewest values)",
    )
    parser.add_argument("--method", metavar="NAME", help="default: the run's, or else sequential")
    add_device_argument(parser)
    add_settings_argument(parser)
    parser.set_defaults(command=_refresh)


def _refresh(arguments: argparse.Namespace) -> None:
    from gdfm.pipelines.serving.refresh import refresh

    options = {
        key: value
        for key, value in vars(arguments).items()
        if key not in ("command", "quiet", "set", "version")
    }
    result = refresh(
        **options,
        settings=parse_changes(arguments.set),
        _notify=lambda kind, content: print(
            describe_step(kind, content, arguments.data, arguments.run), end="\n\n", flush=True
        ),
    )
    print(describe_outcome(result, arguments.models))


def rollback_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", metavar="DIR", type=Path, help="a folder of published models")
    parser.set_defaults(command=_rollback)


def _rollback(arguments: argparse.Namespace) -> None:
    from gdfm.pipelines.serving.registry import rollback

    print(f"Version {rollback(arguments.models)['number']} is in use again in {arguments.models}.")


def describe_step(kind: str, content: Mapping[str, Any], data: Path, run: Path) -> str:
    if kind == "comparison":
        return _describe_comparison(content)
    return describe_append(content, data) if kind == "manifest" else describe_run(content, run)


def describe_outcome(result: Mapping[str, Any], models: Path) -> str:
    if result["comparison"] is None:
        return f"There is no new model, so version {result['version']} stays in use in {models}."
    return f"Published version {result['version']} in {models}."


def _describe_comparison(comparison: Mapping[str, Any]) -> str:
    lines: list[str] = [
        f"Compared with {comparison['rival']} on {comparison['clicks']:,} young clicks, "
        f"{comparison['conversions']:,} of which have shown a conversion."
        + " That is too few to tell any but a large difference."
        * comparison.get("is_weak", False)
    ]
    if not comparison["clicks"]:
        return lines[0]
    loss = comparison["log_loss"]
    lines += [
        f"Log loss on early reveals: {loss['candidate']:.4f} against {loss['published']:.4f} "
        f"(standard error of the difference {comparison['standard_error']:.4f}).",
        f"{'Early conversions':<40}{'Clicks':>10}{'Seen':>8}{'New model':>11}{'Rival':>9}",
    ]
    for row in comparison["calibration"]:
        if row["clicks"] < _LISTED_SHARE * comparison["clicks"] and not row["fails"]:
            continue
        name = (
            "all clicks"
            if row["segment"] == "all" and row["value"] is None
            else f"{row['segment']} {row['value']!r}"
        )
        lines.append(
            f"{name[:39]:<40}{row['clicks']:>10,}{row['seen']:>8,}{row['candidate']:>11,.1f}"
            f"{row['published']:>9,.1f}{'  fails' * row['fails']}"
        )
    return "\n".join(lines)
