"""Guesses how the spec's time columns are written, and asks where day and month are in doubt."""

import re

import polars as pl

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import plain_name
from gdfm.data_contracts.support.times import ISO
from gdfm.pipelines.draft_spec.draft import Draft
from gdfm.pipelines.draft_spec.sample import Sample
from gdfm.pipelines.draft_spec.times import fits, placeholder_times, real_times
from gdfm.pipelines.draft_spec.trial import Trial, trial_spec, try_draft
from gdfm.pipelines.engine.local import Engine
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
    own_time = draft.values.get("click_time") or draft.values.get("event_time") or ""
    draft.set("time_zone", typed_zone(samples[0], own_time), "Guessed: the zone of its times.")
    note = "Assumed. It is the zone of times that name none, and of the report's days."
    draft.set("time_zone", "UTC", note)


def settle_zone(engine: Engine, samples: list[Sample], trial: Trial, draft: Draft) -> Trial:
    """Go back to UTC if, in the guessed zone, times that name none come before their clicks."""
    zoned = {name for sample in samples for name, _ in sample.table.dialect.typed_zones}
    columns = (*trial.spec.raw_columns, *trial.spec.action_columns)
    are_all_zoned = all(plain_name(c.source) in zoned for c in columns if c.kind == "time")
    if "time_zone" in draft.given or draft.time_zone == "UTC" or are_all_zoned:
        return trial
    in_utc = try_draft(engine, samples, draft, time_zone="UTC")
    if in_utc.clicks["delay_s"].count() <= trial.clicks["delay_s"].count():
        return trial
    note = f"Guessed: in {draft.time_zone}, some conversions would come before their clicks."
    draft.replace("time_zone", "UTC", note)
    return in_utc


def typed_zone(log: Sample, column: str) -> str:
    """Return the zone of a column's type, or of its sources' if it is computed. UTC gives ''."""
    zones = dict(log.table.dialect.typed_zones)
    found = {*zones.values()} if column in log.reading.columns else set()
    zone = zones.get(plain_name(column)) or (found.pop() if len(found) == 1 else "")
    if zone.startswith(("+", "-")):  # only whole hours have a name, with the opposite sign
        hours = int(zone[:3]) if zone.endswith("00") else 0
        return f"Etc/GMT{-hours:+}" if hours else ""
    return "" if zone in ("UTC", "Etc/UTC") else zone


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
