"""Guesses how the spec's time columns are written, and asks where day and month are in doubt."""

import re

import polars as pl

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.times import ISO
from gdfm.pipelines.draft_spec.draft import Draft
from gdfm.pipelines.draft_spec.sample import Sample
from gdfm.pipelines.draft_spec.times import fits, placeholder_times, real_times
from gdfm.pipelines.draft_spec.trial import trial_spec
from gdfm.pipelines.ingest.times import fitting_formats

_PROBE = 2_000


def guess_time_formats(samples: list[Sample], draft: Draft) -> None:
    spec = trial_spec(draft, time_format="")
    columns = [
        (sample, column.source)
        for sample, of_file in zip(samples, (spec.raw_columns, spec.action_columns), strict=False)
        for column in of_file
        if column.kind == "time" and sample.find(column.source)
    ]
    texts = {
        name: values
        for sample, name in columns
        if not sample.table.dialect.is_timestamp(name) and len(values := real_times(sample, name))
    }
    fitting = {name: _fitting(name, values, draft) for name, values in texts.items()}
    stated = draft.given.get("time_format")
    if stated and isinstance(stated, str) and fitting and [stated] not in fitting.values():
        name = next(iter(fitting))
        raise GdfmError(
            f"--time-format {stated!r} fits no column. {name} reads as {fitting[name][0]!r}."
        )
    chosen = _choose(fitting, texts)

    draft.gap()
    usual = next(iter(chosen.values()), ISO)
    every = {name: chosen.get(name, usual) for _, name in columns}
    note = "" if usual == ISO else "Guessed: the only way in which its times can be read."
    if set(every.values()) == {usual} and not isinstance(stated, dict):
        draft.set("time_format", usual, note)
    else:
        draft.replace("time_format", every, note)
    if draft.values["shape"] == "clicks" and "blank_times" not in draft.guesses:
        blanks = {value for log, name in columns[1:] for value in placeholder_times(log, name)}
        draft.set("blank_times", sorted(blanks)[:10], "Guessed: these stand for no time.")
    note = "Assumed. It is the zone of times that name none, and of the report's days."
    draft.set("time_zone", "UTC", note)


def _fitting(name: str, values: pl.Series, draft: Draft) -> list[str]:
    stated = draft.time_format(name)
    if stated and fits(values.gather_every(1 + len(values) // _PROBE), stated):
        return [stated]
    if not (formats := fitting_formats(values)):
        raise GdfmError(
            f"{name} mixes ways of writing a time, such as {values[0]!r} and {values[-1]!r}. "
            "Save it in one."
        )
    return [
        f for f in formats if f == f.removesuffix(".%f") or f.removesuffix(".%f") not in formats
    ]


def _choose(fitting: dict[str, list[str]], texts: dict[str, pl.Series]) -> dict[str, str]:
    """Return one format for each column. Those of one log share their order of day and month."""
    certain = {_order(formats[0]) for formats in fitting.values() if len(formats) == 1}
    chosen = {}
    for name, formats in fitting.items():
        formats = [f for f in formats if _order(f) in certain] or formats
        if len(formats) > 1:
            options = " or ".join(f"--time-format '{option}'" for option in formats)
            raise GdfmError(
                f"{name} holds dates such as {texts[name][0]!r}, and none of them shows which part "
                f"is the day and which the month.\nSay which it is: {options}."
            )
        chosen[name] = formats[0]
    return chosen


def _order(time_format: str) -> str:
    return "".join(re.findall("%([dmyY])", time_format)).lower()
