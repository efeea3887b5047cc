"""Finds the columns that say what became of a click: a delay or a flag."""

import polars as pl

from gdfm.pipelines.draft_spec import names
from gdfm.pipelines.draft_spec.names import named, ranked
from gdfm.pipelines.draft_spec.sample import Sample
from gdfm.pipelines.ingest.numbers import to_numbers
from gdfm.pipelines.ingest.values import cleaned

YES, NO = ["1", "1.0", "true", "t", "yes", "y"], ["0", "0.0", "false", "f", "no", "n"]
FLAG_VALUES = YES + NO
_FLAG = rf"{names.CONVERTS}|book|^label$|^target$|^y$"


def delay_column(log: Sample, until: str = rf"{names.CONVERTS}|book") -> str | None:
    fitting = [name for name in ranked(log.names, names.DELAY) if numbers_of(log, name) is not None]
    return named(fitting, until, "^(delay|lag)")


def is_flag(log: Sample, name: str) -> bool:
    values = set(log.few_values(name, len(FLAG_VALUES)))
    return bool(values & {*YES}) and values <= {*FLAG_VALUES}


def is_yes(log: Sample, name: str) -> pl.Series:
    return log.clean(name).str.to_lowercase().is_in(YES).fill_null(False)


def flag_columns(log: Sample) -> list[str]:
    return [name for name in ranked(log.names, _FLAG) if is_flag(log, name)]


def numbers_of(log: Sample, name: str) -> pl.Series | None:
    text = cleaned(log[name])
    numbers = to_numbers(text, ".", "", name).fill_null(to_numbers(text, ",", "", name))
    return numbers if numbers.count() > 0.99 * text.count() else None
