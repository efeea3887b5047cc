"""Writes the reference pages and the JSON Schema from the declarations. `make docs` runs it."""

import json
from collections.abc import Iterator
from pathlib import Path

from gdfm.data_contracts.spec import fields
from gdfm.data_contracts.support.options import REQUIRED, Option, flag_name, options_of
from gdfm.pipelines.cli import COMMANDS, command_name
from gdfm.pipelines.cli.theory import TOPICS

_NOTE = "<!-- Written by `make docs`. Change the declarations, not this page. -->"


def commands() -> Iterator[str]:
    yield "# Commands"
    yield (
        "Each also takes `--help`, and `-q` for no progress. Most are a function of the same name "
        "in `gdfm.pipelines`, whose arguments have underscores."
    )
    named = {command_name(its): its for its in COMMANDS}
    named |= {f"theory {its.__name__.lower()}": its for its in TOPICS}
    for name, declaration in named.items():
        options = list(options_of(declaration))
        needed = [
            _usage(option)
            for option in options
            if option.default is REQUIRED or option.is_positional
        ]
        yield f"## gdfm {name}"
        yield declaration.__doc__
        yield f"```sh\n{' '.join(['gdfm', name, *needed])}\n```"
        if options:
            yield "\n".join(f"- `{_usage(option)}`{_help(option)}" for option in options)


def _usage(option: Option) -> str:
    flag = option.flag
    value = "|".join(flag.choices) if flag.choices else flag.metavar or option.name.upper()
    value += "..." if flag.nargs in ("+", "*") else ""
    if option.is_positional and not flag.name:
        return f"[{value}]" if flag.nargs in ("*", "?") else value
    return flag_name(option) if option.plain_type is bool else f"{flag_name(option)} {value}"


def _help(option: Option) -> str:
    has_default = option.default not in (REQUIRED, None, ()) and option.plain_type is not bool
    text = option.flag.help.replace("%%", "%") + f" (default: {option.default})" * has_default
    return f": {text.strip()}" if text else ""


def spec() -> Iterator[str]:
    yield "# The spec's fields"
    yield (
        "[Your own log](own-logs.md) explains them with examples. Fields in bold are required. A "
        "duration is written `90s`, `15min`, `2h`, `7d` or `1w`."
    )
    common = fields.CommonFields.model_fields
    yield from _section("In every log of clicks", fields.CommonFields, set())
    for shape, its in fields.SHAPES.items():
        known = common if issubclass(its, fields.CommonFields) else {}
        yield from _section(f"With `shape: {shape}`", its, {*known, "shape"})
    yield from _section("Inside a feature", fields.FeatureFields, set())
    yield from _section("Inside `outcome`", fields.OutcomeFields, set())


def _section(title: str, section: type[fields.Section], known: set[str]) -> Iterator[str]:
    yield f"## {title}"
    if section.__doc__:
        yield section.__doc__
    yield "\n".join(
        f"- {f'**`{name}`**' if field.is_required() else f'`{name}`'}: {field.description}."
        for name, field in section.model_fields.items()
        if name not in known
    )


def pages() -> dict[str, str]:
    return {
        "commands.md": "\n\n".join([_NOTE, *commands()]) + "\n",
        "spec.md": "\n\n".join([_NOTE, *spec()]) + "\n",
        "spec.schema.json": json.dumps(fields.json_schema(), indent=1) + "\n",
    }


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")
