"""Renders the HTML templates. Every value is escaped."""

import math
from pathlib import Path

import jinja2

from gdfm.data_contracts.support.times import format_duration, format_moment
from gdfm.data_contracts.watermarks import describe_feeds_of
from gdfm.pipelines.reports.formats import format_amount, format_number

_MOST_CHARACTERS = 300


def shortened(value: object) -> str:
    """Long values often differ only at their ends, so it is the middle that goes."""
    text, half = str(value), _MOST_CHARACTERS // 2
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:half]} … {text[-half:]}"


def duration(seconds: float | None) -> str:
    return "n/a" if seconds is None else format_duration(seconds)


_PAGES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
)
_PAGES.filters.update(
    thousands="{:,}".format,
    duration=duration,
    log_share=lambda value, most: f"{math.log1p(value) / math.log1p(most):.1%}",
    moment=format_moment,
    feeds=describe_feeds_of,
    shortened=shortened,
    amount=format_amount,
    number=format_number,
)


def render_template(name: str, **context: object) -> str:
    return _PAGES.get_template(name).render(**context)
