"""The `gdfm` command. Each subcommand imports what it needs when it runs."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from gdfm.data_contracts.spec.model import DATASETS
from gdfm.data_contracts.support.command import run_command
from gdfm.pipelines.cli import comparing, data, serving, theory
from gdfm.training import cli as training

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="gdfm",
        description="From click logs with late conversions to a model that stays fresh.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, description, add_arguments in (
        ("init", "Draft the spec of your own log.", data.init_arguments),
        (
            "preprocess",
            "Turn raw logs into a validated, binned dataset.",
            data.preprocess_arguments,
        ),
        ("append", "Add new clicks and late conversions to a dataset.", data.append_arguments),
        ("validate", "Recheck every stored row of a dataset.", data.validate_arguments),
        ("report", "Draw a dataset's conversion delays on one page.", data.report_arguments),
        ("query", "Run SQL or a named query on a dataset, or list those.", data.query_arguments),
        ("train", training.DESCRIPTION, training.add_arguments),
        ("predict", "Score raw clicks with a trained model.", serving.predict_arguments),
        ("export", "Write a model as ONNX, with its bins.", serving.export_arguments),
        (
            "refresh",
            "Append, train on, and publish the model if it holds up.",
            serving.refresh_arguments,
        ),
        ("rollback", "Put the previous published model back in use.", serving.rollback_arguments),
        ("compare", comparing.DESCRIPTION, comparing.add_arguments),
        ("theory", theory.DESCRIPTION, theory.add_arguments),
        ("simulate", "Write a seeded log in a raw layout.", _simulate_arguments),
        ("up", "Run a local Prefect server and worker, with the flows deployed.", _up_arguments),
        ("demo", "Simulate both logs and take them to a GDFM model.", _demo_arguments),
    ):
        add_arguments(commands.add_parser(name, help=description, description=description))
    return run_command(parser, argv)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"gdfm {version('gdfm')}")
        parser.exit()


def _simulate_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", choices=DATASETS, type=str.lower)
    parser.add_argument("--rows", required=True, metavar="N", type=int, help="how many rows")
    parser.add_argument("--out", required=True, metavar="FILE", type=Path, help="plain or .gz")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    parser.add_argument("--delays", default="typical", help="typical (default), quick or slow")
    parser.add_argument(
        "--drift", type=float, default=1.0, help="how fast effects change (default: 1; 0 for never)"
    )
    parser.add_argument("-q", "--quiet", action="store_true", help="show no progress")
    parser.set_defaults(command=_simulate)


def _simulate(arguments: argparse.Namespace) -> None:
    from gdfm.pipelines.simulation import simulate

    path = simulate(
        arguments.dataset,
        arguments.out,
        rows=arguments.rows,
        seed=arguments.seed,
        delays=arguments.delays,
        drift=arguments.drift,
    )
    print(f"Wrote {arguments.rows:,} simulated {arguments.dataset} rows to {path}")


def _up_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=int, default=4200, help="on 127.0.0.1 (default: 4200)")
    parser.add_argument(
        "--prefect-file", metavar="FILE", type=Path, help="deploy this in place of our prefect.yaml"
    )
    parser.set_defaults(command=_up)


def _up(arguments: argparse.Namespace) -> None:
    from gdfm.pipelines.orchestration.up import up

    up(arguments.port, arguments.prefect_file)


def _demo_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", default="data/demo", metavar="DIR", type=Path, help="default: data/demo"
    )
    parser.add_argument(
        "--rows", default=300_000, metavar="N", type=int, help="in each log (default: 300000)"
    )
    parser.set_defaults(command=_demo)


def _demo(arguments: argparse.Namespace) -> None:
    from gdfm.pipelines.cli.demo import demo

    demo(arguments.out, arguments.rows)
