"""One declaration of a command's options, from which its function, flags and flow all follow.

The declaration is a dataclass. A field that is annotated with a `Flag` is an option everywhere;
any other is an argument of the Python function only.
"""

import argparse
import functools
import inspect
import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ParamSpec, TypeVar, get_args, get_origin

from gdfm.data_contracts.support.passwords import split_passwords

AnyPath = str | os.PathLike[str]

Arguments = ParamSpec("Arguments")
Options = TypeVar("Options")
Result = TypeVar("Result")

REQUIRED = inspect.Parameter.empty


@dataclass(frozen=True)
class Flag:
    help: str
    metavar: str | None = None
    name: str | None = None
    """On the command line, if it is not the field's name or, for a positional field, its place."""
    nargs: str | None = None
    choices: Sequence[str] | None = None
    plain_type: Any = None
    """Its type in a flow's JSON parameters, where Python also takes paths or classes."""
    combine: Callable[[list[str]], object] | None = None
    """Makes one value of a flag that may be repeated."""


@dataclass(frozen=True)
class Option:
    name: str
    flag: Flag
    plain_type: Any
    default: Any
    is_positional: bool = False


def takes(
    declaration: Callable[Arguments, Options],
) -> Callable[[Callable[[Options], Result]], Callable[Arguments, Result]]:
    """Give a function of one options object the arguments of the class that declares them."""

    def decorate(body: Callable[[Options], Result]) -> Callable[Arguments, Result]:
        @functools.wraps(body)
        def function(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            return body(declaration(*args, **kwargs))

        parameters = [
            parameter.replace(annotation=_bare_type(parameter.annotation))
            for parameter in inspect.signature(declaration).parameters.values()
        ]
        set_parameters(function, parameters)
        return function

    return decorate


def set_parameters(function: Any, parameters: Sequence[inspect.Parameter]) -> None:
    """Make `help`, editors and Prefect see these parameters."""
    signature = inspect.signature(function).replace(parameters=parameters)
    function.__signature__ = signature
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    function.__annotations__["return"] = signature.return_annotation


def options_of(declaration: type) -> Iterator[Option]:
    for name, parameter in inspect.signature(declaration).parameters.items():
        if get_origin(parameter.annotation) is Annotated:
            python_type, flag = get_args(parameter.annotation)
            plain_type = {AnyPath: str, AnyPath | None: str | None}.get(python_type, python_type)
            is_positional = parameter.kind != parameter.KEYWORD_ONLY
            yield Option(
                name, flag, flag.plain_type or plain_type, parameter.default, is_positional
            )


def add_options(parser: argparse.ArgumentParser, options: Sequence[Option]) -> None:
    for option in options:
        flag, default = option.flag, option.default
        name = flag_name(option)
        if option.plain_type is bool:
            action = "store_false" if default else "store_true"
            parser.add_argument(name, dest=option.name, action=action, help=flag.help)
            continue
        default = list(default) if isinstance(default, tuple) else default
        has_default = default not in (REQUIRED, None)
        parsers: dict[Any, Callable[[str], object]] = {
            int: int,
            int | None: int,
            float: float,
            float | None: float,
        }
        details: dict[str, Any] = {
            "help": f"{flag.help} (default: {default})".strip() if has_default else flag.help,
            "metavar": flag.metavar,
            "nargs": flag.nargs,
            "choices": flag.choices,
            "type": str.lower if flag.choices else parsers.get(option.plain_type, str),
        }
        if option.is_positional and not flag.name:
            parser.add_argument(option.name, **details)
        else:
            parser.add_argument(
                name,
                dest=option.name,
                action="append" if flag.combine else "store",
                required=default is REQUIRED,
                default=None if default is REQUIRED else default,
                **details,
            )


def read_options(arguments: argparse.Namespace, options: Sequence[Option]) -> dict[str, Any]:
    """The parsed command line, as keyword arguments."""
    values = {}
    for option in options:
        value, combine = getattr(arguments, option.name), option.flag.combine
        values[option.name] = combine(value) if combine and value else value
    return values


def command_line(given: Any) -> str:
    """That gives these options. It is empty if one has no such form, as a table has none."""
    words = ["gdfm", type(given).__name__.lower()]
    for option in options_of(type(given)):
        value = getattr(given, option.name)
        values = list(value) if isinstance(value, list | tuple) else [value]
        if not all(isinstance(its, str | os.PathLike | int | float | None) for its in values):
            return ""
        if value != option.default:
            if option.flag.name or not option.is_positional:
                words.append(flag_name(option))
            words += (
                []
                if option.plain_type is bool
                else [split_passwords(str(its))[0] for its in values]
            )
    return shlex.join(words)


def flag_name(option: Option) -> str:
    return option.flag.name or f"--{option.name.replace('_', '-')}"


def _bare_type(annotation: Any) -> Any:
    return get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation
