"""The results of the commands that keep a model in service, in a few lines."""

import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gdfm.data_contracts.support.times import format_duration, format_moment

_LISTED_SHARE = 0.05


def describe_publication(result: Mapping[str, Any], models: Path) -> str:
    if result["stays"]:
        return (
            f"Version {result['version']} stays in use, until `gdfm rollback {models} --release`."
        )
    if result["comparison"] is None:
        return f"There is no new model, so version {result['version']} stays in use in {models}."
    return f"Published version {result['version']} in {models}."


def describe_versions(in_use: Mapping[str, Any]) -> str:
    lines = ["Version  Learned until"]
    for entry in reversed(in_use["kept"]):
        state = "in use" if entry["number"] == in_use["number"] else ""
        until = format_moment(entry["learned_until_s"], "UTC")
        lines.append(
            f"{entry['number']:>7}  {until}  {state or 'withdrawn' * entry['is_withdrawn']}"
        )
    return "\n".join(line.rstrip() for line in lines)


def describe_status(status: Mapping[str, Any]) -> str:
    lines = []
    for name, verb in (("dataset", "read"), ("run", "learned"), ("models", "learned")):
        if its := status.get(name):
            version = f"version {its['version']}, " if "version" in its else ""
            until = format_moment(its["until_s"], status["time_zone"])
            lines.append(
                f"{name.capitalize() + ':':<9}{version}{verb} up to {until}, "
                f"{format_duration(its['age_s'])} old{'; it stays' if its.get('stays') else ''}"
            )
    lines.append(status["dataset"]["feeds"])
    if failure := status["last_failure"]:
        when = format_moment(failure["time_s"], status["time_zone"])
        lines.append(f"The last {failure['command']} failed, at {when}:")
        lines.append(textwrap.indent(failure["message"], "  "))
    else:
        lines.append("Nothing has failed since the last success.")
    return "\n".join(lines)


def describe_forgetting(result: Mapping[str, Any], options: Mapping[str, Any]) -> str:
    lines = [
        f"Forgot {result['ids']:,} id(s) of {result['column']}: {result['clicks']:,} stored clicks "
        f"are now nameless, and {result['files']:,} file(s) were rewritten.",
        "Later appends and rebuilds blank them too. Your raw logs still have them.",
    ]
    if result["unmatched"]:
        lines.append(
            f"Warning: {result['unmatched']:,} of them had no stored click. Unless they were "
            "forgotten before, check that they are spelled as in the log, in the same case."
        )
    if not (options["run"] and options["models"]):
        lines.append("A model may name them: give --run and --models, if you have those.")
    return "\n".join(lines)


def describe_gate(comparison: Mapping[str, Any]) -> str:
    lines: list[str] = [
        f"Compared with {comparison['rival']} on {comparison['clicks']:,} young clicks, "
        f"{comparison['conversions']:,} of which have shown a conversion."
    ]
    if comparison.get("is_weak"):
        lines[0] += " That is too few to tell any but a large difference."
    if not comparison["clicks"]:
        return lines[0]
    loss = comparison["log_loss"]
    lines += [
        f"Log loss on early reveals: {loss['candidate']:.4f} against {loss['published']:.4f} "
        f"(standard error of the difference {comparison['standard_error']:.4f}).",
        f"{'Early conversions':<40}{'Clicks':>10}{'Seen':>8}{'New model':>11}{'Rival':>9}",
    ]
    for row in comparison["calibration"]:
        if row["clicks"] < _LISTED_SHARE * comparison["clicks"] and not row["fails"]:
            continue
        name = (
            "all clicks"
            if row["segment"] == "all" and row["value"] is None
            else f"{row['segment']} {row['value']!r}"
        )
        lines.append(
            f"{name[:39]:<40}{row['clicks']:>10,}{row['seen']:>8,}{row['candidate']:>11,.1f}"
            f"{row['published']:>9,.1f}{'  fails' if row['fails'] else ''}"
        )
    return "\n".join(lines)
