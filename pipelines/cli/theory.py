"""Work through the paper's theory: weights, Lemma 3.1 and its simulation."""

import argparse
import sys
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Any

from gdfm.data_contracts.support.command import add_command
from gdfm.data_contracts.support.options import Flag
from gdfm.data_contracts.support.times import format_duration
from gdfm.pipelines.reports.formats import Format, write_rows
from gdfm.training.options import AUTO_DEVICE, Changes, Data, Device, Preset


def add_topics(parser: argparse.ArgumentParser) -> None:
    subparsers = parser.add_subparsers(metavar="TOPIC", required=True)
    for declaration, command in TOPICS.items():
        name, text = declaration.__name__.lower(), declaration.__doc__
        add_command(subparsers.add_parser(name, help=text, description=text), declaration, command)


@dataclass
class Weights:
    """H(y|a) and GDFM's weight for each action and revealing time."""

    data: Data
    _: KW_ONLY
    settings: Changes = None
    output_format: Format = "table"


def _weights(output_format: str, **options: Any) -> None:
    from gdfm.training.theory import action_weights

    _print(action_weights(**options), output_format)


@dataclass
class Recovery:
    """Lemma 3.1: from which actions can p(y|x) be recovered?"""

    data: Data
    _: KW_ONLY
    clicks: Annotated[int, Flag("to sample")] = 20_000
    seed: Annotated[int, Flag("")] = 0
    preset: Preset = None
    device: Device = AUTO_DEVICE
    settings: Changes = None
    output_format: Format = "table"


def _recovery(output_format: str, **options: Any) -> None:
    from gdfm.training.theory import recoverability

    results = recoverability(**options)
    _print(results, output_format)
    if output_format != "table":
        return
    for row in results:
        what = f"{row['action']} at {format_duration(row['delta_s'])}"
        if row["recovered_rate"] is None:
            print(f"p(y) cannot be recovered from {what}: it looks the same for either label.")
        elif row["full_rank_share"] < 0.995:
            share = 1 - row["full_rank_share"]
            print(f"p(y|x) cannot be recovered from {what} for {share:.0%} of the clicks.")


@dataclass(kw_only=True)
class Entropy:
    """Redraw the appendix's Figures 1 and 2, a panel for each n and m."""

    out: Annotated[str, Flag(".png, .svg or .pdf", "FILE")]
    n: Annotated[Sequence[int], Flag("classes of y", nargs="+", plain_type=int)] = (2,)
    m: Annotated[Sequence[int], Flag("classes of a", nargs="+", plain_type=int)] = (2,)
    samples: Annotated[int, Flag("per panel")] = 5_000
    seed: Annotated[int, Flag("")] = 0


def _entropy(out: str, n: list[int], m: list[int], samples: int, seed: int) -> None:
    from gdfm.pipelines.reports.entropy import draw_entropy

    draw_entropy(n, m, samples, seed, Path(out))
    print(f"Wrote {out}")


def _print(records: list[dict[str, Any]], output_format: str) -> None:
    write_rows(
        list(records[0]), (tuple(row.values()) for row in records), output_format, sys.stdout
    )


TOPICS: dict[type, Callable[..., None]] = {
    Weights: _weights,
    Recovery: _recovery,
    Entropy: _entropy,
}
