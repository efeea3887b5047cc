"""`gdfm theory weights`, `recovery` and `entropy`."""

import argparse
import sys
from pathlib import Path
from typing import Any

from gdfm.data_contracts.support.times import format_duration
from gdfm.pipelines.reports.formats import add_format_argument, write_rows
from gdfm.training.cli import add_model_arguments, add_settings_argument, parse_changes

DESCRIPTION = "Work through the paper's theory: weights, Lemma 3.1 and its simulation."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    topics = parser.add_subparsers(metavar="TOPIC", required=True)

    def topic(name: str, description: str) -> argparse.ArgumentParser:
        return topics.add_parser(name, help=description, description=description)

    weights = topic("weights", "H(y|a) and GDFM's weight for each action and revealing time.")
    weights.add_argument("data", metavar="DATA", type=Path, help="a prepared dataset")
    add_settings_argument(weights)
    add_format_argument(weights)
    weights.set_defaults(command=_weights)

    recovery = topic("recovery", "Lemma 3.1: from which actions can p(y|x) be recovered?")
    recovery.add_argument("data", metavar="DATA", type=Path, help="a prepared dataset")
    recovery.add_argument("--clicks", type=int, default=20_000, help="to sample (default: 20000)")
    recovery.add_argument("--seed", type=int, default=0, help="default: 0")
    add_model_arguments(recovery)
    add_format_argument(recovery)
    recovery.set_defaults(command=_recovery)

    entropy = topic("entropy", "Redraw the appendix's Figures 1 and 2, a panel for each n and m.")
    entropy.add_argument("--n", type=int, nargs="+", default=[2], help="classes of y (default: 2)")
    entropy.add_argument("--m", type=int, nargs="+", default=[2], help="classes of a (default: 2)")
    entropy.add_argument("--samples", type=int, default=5_000, help="per panel (default: 5000)")
    entropy.add_argument("--seed", type=int, default=0, help="default: 0")
    entropy.add_argument(
        "--out", required=True, metavar="FILE", type=Path, help=".png, .svg or .pdf"
    )
    entropy.set_defaults(command=_entropy)


def _weights(arguments: argparse.Namespace) -> None:
    from gdfm.training.theory import action_weights

    _print(action_weights(arguments.data, settings=parse_changes(arguments.set)), arguments.format)


def _recovery(arguments: argparse.Namespace) -> None:
    from gdfm.training.theory import recoverability

    results = recoverability(
        arguments.data,
        clicks=arguments.clicks,
        seed=arguments.seed,
        preset=arguments.preset,
        device=arguments.device,
        settings=parse_changes(arguments.set),
    )
    _print(results, arguments.format)
    if arguments.format != "table":
        return
    for row in results:
        what = f"{row['action']} at {format_duration(row['delta_s'])}"
        if row["recovered_rate"] is None:
            print(f"p(y) cannot be recovered from {what}: it looks the same for either label.")
        elif row["full_rank_share"] < 0.995:
            share = 1 - row["full_rank_share"]
            print(f"p(y|x) cannot be recovered from {what} for {share:.0%} of the clicks.")


def _entropy(arguments: argparse.Namespace) -> None:
    from gdfm.pipelines.reports.entropy import draw_entropy

    draw_entropy(arguments.n, arguments.m, arguments.samples, arguments.seed, arguments.out)
    print(f"Wrote {arguments.out}")


def _print(records: list[dict[str, Any]], output_format: str) -> None:
    write_rows(
        list(records[0]), (tuple(row.values()) for row in records), output_format, sys.stdout
    )
