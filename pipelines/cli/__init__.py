"""The `gdfm` command."""

import argparse
import re
from collections.abc import Callable, Sequence

from gdfm.data_contracts.support.command import Parser, add_command, run_command
from gdfm.pipelines import options
from gdfm.pipelines.cli import commands, theory
from gdfm.training.cli import train_command
from gdfm.training.options import Train

__all__ = ["main"]

COMMANDS: dict[type, Callable[..., None]] = {
    options.Init: commands.init,
    options.Preprocess: commands.preprocess,
    options.Append: commands.append,
    options.Validate: commands.validate,
    options.Report: commands.report,
    options.Forecast: commands.forecast,
    commands.Query: commands.query,
    Train: train_command,
    options.TrainingSet: commands.training_set,
    options.Predict: commands.predict,
    commands.Serve: commands.serve,
    options.Export: commands.export,
    options.Refresh: commands.refresh,
    commands.Status: commands.status,
    options.Rebuild: commands.rebuild,
    options.Forget: commands.forget,
    options.Rollback: commands.rollback,
    options.Compare: commands.compare,
    options.Simulate: commands.simulate,
    commands.Schema: commands.schema,
    commands.Up: commands.up,
    commands.Demo: commands.demo,
}


def command_name(declaration: type) -> str:
    """Return `training-set` for the class `TrainingSet`."""
    return re.sub(r"\B(?=[A-Z])", "-", declaration.__name__).lower()


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(
        prog="gdfm",
        description="From click logs with late conversions to a model that stays fresh.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)

    def subparser(name: str, description: str | None) -> argparse.ArgumentParser:
        return subparsers.add_parser(name, help=description, description=description)

    for declaration, command in COMMANDS.items():
        name = command_name(declaration)
        add_command(subparser(name, declaration.__doc__), declaration, command)
    theory.add_topics(subparser("theory", theory.__doc__))
    return run_command(parser, argv)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"gdfm {version('gdfm')}")
        parser.exit()
