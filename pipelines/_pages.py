"""Renders the HTML templates. Every value is escaped."""

from pathlib import Path

import jinja2

from gdfm.data_contracts._spec import format_duration

_PAGES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
)
_PAGES.filters.update(
    thousands="{:,}".format,
    duration=format_duration,
    number=lambda value, form: "n/a" if value is None else format(value, form),
)


def render_template(name: str, **context: object) -> str:
    return _PAGES.get_template(name).render(**context)
