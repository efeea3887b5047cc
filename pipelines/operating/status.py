"""`gdfm status`: reads a few small files, takes no writer's lock and needs no torch."""

import time
from pathlib import Path
from typing import Any

from gdfm.data_contracts.manifest import Manifest
from gdfm.data_contracts.store import MANIFEST_NAME, open_version
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.files import read_json
from gdfm.data_contracts.support.options import takes
from gdfm.data_contracts.support.times import format_duration, parse_duration
from gdfm.data_contracts.watermarks import describe_feeds_of
from gdfm.pipelines.loading.failures import last_failure
from gdfm.pipelines.options import Status
from gdfm.pipelines.serving.registry import read_index, version_folder
from gdfm.pipelines.totals import store as totals
from gdfm.pipelines.totals.summary import describe_pulls
from gdfm.training.persistence.names import METRICS_NAME, MODEL_NAME

_SUBJECTS = {"dataset": "The dataset", "run": "The run", "models": "The published model"}


@takes(Status)
def status(options: Status) -> dict[str, Any]:
    """Returns the `dataset`, `run` and `models`, each with its `until_s` and `age_s`, the
    `last_failure`, and the `problems`, of which a healthy loop has none.

    A dataset is as old as its end, if the log has dates. Otherwise an age counts from when the
    thing was made, since a model leaves out the newest clicks on purpose.
    """
    max_age_s = None if options.max_age is None else parse_duration(options.max_age)
    data, problems = Path(options.data).expanduser(), []
    # Totals have no run and no model, as `open_version` explains.
    if totals.is_totals(data) and not (options.run or options.models):
        time_zone, dataset = _of_totals(data)
    else:
        manifest = open_version(data).manifest
        time_zone, dataset = manifest.spec.time_zone, _of_clicks(data, manifest)
    found: dict[str, dict[str, Any]] = {"dataset": dataset}
    if options.run:
        path = Path(options.run).expanduser() / METRICS_NAME
        try:
            metrics = read_json(path)
            found["run"] = {"until_s": int(metrics["learned_until_s"]), "age_s": _age_s(path)}
            if not manifest.grew_from(metrics["dataset_version_id"]):
                problems.append(f"{path.parent} was trained on another dataset.")
        except (OSError, ValueError, KeyError, TypeError):
            problems.append(f"{path} is missing or damaged.")
    if options.models:
        index = read_index(folder := Path(options.models).expanduser())
        if index["versions"] and (folder / MODEL_NAME).is_file():
            entry = index["versions"][-1]
            found["models"] = {
                "version": entry["number"],
                "until_s": entry["learned_until_s"],
                "age_s": _age_s(version_folder(folder, entry["number"]) / METRICS_NAME),
                "stays": index["stays"],
            }
        else:
            problems.append(f"{folder} holds no published model.")

    failure = last_failure(data)
    if max_age_s is None and failure:
        problems.append(f"The last {failure['command']} failed.")
    problems += [
        f"{_SUBJECTS[name]} is stale: {format_duration(its['age_s'])} old."
        for name, its in found.items()
        if max_age_s is not None and its["age_s"] > max_age_s and not its.get("stays")
    ]
    return found | {"time_zone": time_zone, "last_failure": failure, "problems": problems}


def status_for_monitor(data: str, **options: Any) -> dict[str, Any]:
    """Return the status with `ok` and every key, also where the dataset cannot be read."""
    try:
        found = status(data, **options)
    except (GdfmError, OSError) as error:
        found = {"last_failure": last_failure(Path(data).expanduser()), "problems": [str(error)]}
    if "dataset" in found:
        for name in ("clicks_until_s", "conversions_until_s"):  # which totals lack
            found["dataset"].setdefault(name, None)
    names = ("problems", *_SUBJECTS, "last_failure", "time_zone")
    return {"ok": not found["problems"]} | {name: found.get(name) for name in names}


def _of_clicks(data: Path, manifest: Manifest) -> dict[str, Any]:
    end_s, has_dates = manifest.end_s, manifest.spec.has_dates
    return {
        "until_s": end_s,
        "age_s": max(0, int(time.time()) - end_s) if has_dates else _age_s(data / MANIFEST_NAME),
        "clicks_until_s": manifest.loads[-1].clicks_until_s,
        "conversions_until_s": manifest.complete_until,
        "feeds": describe_feeds_of(manifest),
    }


def _of_totals(data: Path) -> tuple[str, dict[str, Any]]:
    """Return the dataset's zone and its state. It is as old as its last pull."""
    manifest = totals.read_manifest(data)
    pull_s = manifest.summary["last_pull_s"]
    return manifest.spec.time_zone, {
        "until_s": pull_s,
        "age_s": max(0, int(time.time()) - pull_s),
        "feeds": describe_pulls(manifest.summary, manifest.period_days),
    }


def _age_s(path: Path) -> int:
    return max(0, round(time.time() - path.stat().st_mtime))
