"""Runs a parsed command, and turns expected failures into a few lines and an exit status."""

import argparse
import atexit
import gc
import logging
import os
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.options import add_options, options_of, read_options
from gdfm.data_contracts.support.passwords import without_password
from gdfm.data_contracts.support.progress import log


class Parser(argparse.ArgumentParser):
    """A parser whose errors quote no password, as they would for a URL in the wrong place."""

    def error(self, message: str) -> NoReturn:
        super().error(without_password(message))


def add_command(
    parser: argparse.ArgumentParser, declaration: type, command: Callable[..., object]
) -> None:
    """Make `parser` take the declared options, and pass them to `command` by keyword."""
    options = list(options_of(declaration))
    add_options(parser, options)
    parser.add_argument("-q", "--quiet", action="store_true", help="show no progress")
    parser.set_defaults(command=lambda arguments: command(**read_options(arguments, options)))


def run_command(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> int:
    """Call the `command` that the arguments select."""
    arguments = parser.parse_args(argv)
    gc.set_threshold(100_000)  # at the default, collections take 40% of the big libraries' import
    atexit.register(gc.freeze)  # or exiting takes a second to collect what they loaded
    handler, level = logging.StreamHandler(), log.level
    log.addHandler(handler)
    log.setLevel(logging.WARNING if arguments.quiet else logging.INFO)
    try:
        arguments.command(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (GdfmError, OSError) as error:
        print(f"error: {without_password(str(error))}", file=sys.stderr)
        return 1
    except (KeyboardInterrupt, RuntimeError) as error:
        if isinstance(error, RuntimeError) and str(error) != "Query interrupted":  # DuckDB's Ctrl-C
            raise
        print("Interrupted.", file=sys.stderr)
        return 130
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
    return 0
