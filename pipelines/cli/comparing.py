"""The `compare` command."""

import argparse
from pathlib import Path
from typing import Any

from gdfm.training.cli import METRICS, add_model_arguments, parse_changes

DESCRIPTION = "Train several methods over several seeds, and write the paper's tables."
DEFAULT_METHODS = "vanilla,fnw,esdfm,mmdfm,gdfm,sequential"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", type=Path, help="a prepared dataset")
    parser.add_argument(
        "--methods",
        default=DEFAULT_METHODS,
        metavar="A,B",
        help=f"or all (default: {DEFAULT_METHODS})",
    )
    parser.add_argument("--seeds", default=3, metavar="N", type=int, help="0 to N-1 (default: 3)")
    parser.add_argument("--out", required=True, metavar="DIR", type=Path, help="a folder")
    parser.add_argument(
        "--no-references",
        action="store_true",
        help="do not add pretrain, oracle and oracle-replay, which relative performance needs",
    )
    add_model_arguments(parser)
    parser.set_defaults(command=_compare)


def describe_comparison(rows: list[dict[str, Any]], out: Path) -> str:
    def cell(value: float | None, form: str) -> str:
        return f"{'n/a' if value is None else format(value, form):>10}"

    titles = [*METRICS.values(), "AUC gap", "Steps", "Seconds"]
    lines = [
        f"Means over {rows[0]['seeds']} seed(s), {rows[0]['protocol']} protocol. The AUC gap runs "
        "from pretrain to the better oracle.",
        f"{'Method':<16}" + "".join(f"{title:>10}" for title in titles),
    ]
    lines += [
        f"{row['method']:<16}"
        + "".join(cell(row[name]["mean"], ".4f") for name in METRICS)
        + cell(row["auc"]["relative"], ".0%")
        + cell(row["stream_steps"], ",.0f")
        + cell(row["seconds"], ",.0f")
        for row in rows
    ]
    return "\n".join([*lines, f"Results: {out / 'results.csv'}", f"Page:    {out / 'index.html'}"])


def _compare(arguments: argparse.Namespace) -> None:
    from gdfm.pipelines.reports.comparison.steps import compare

    rows = compare(
        arguments.data,
        arguments.out,
        methods=arguments.methods,
        seeds=arguments.seeds,
        references=not arguments.no_references,
        preset=arguments.preset,
        device=arguments.device,
        settings=parse_changes(arguments.set),
    )
    print(describe_comparison(rows, arguments.out))
