"""`gdfm append`: the steps of preprocessing, on the new rows and the clicks that are still open."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gdfm.data_contracts.columns import has_click_ids
from gdfm.data_contracts.manifest import FATES, Input, Manifest, parse_manifest, read_manifest
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.output import claim_output
from gdfm.data_contracts.support.progress import log
from gdfm.data_contracts.support.steps import StepWrapper, unwrapped
from gdfm.data_contracts.support.times import HOUR_S, format_moment, parse_duration
from gdfm.pipelines.engine.local import Engine, open_engine
from gdfm.pipelines.ingest import read_log
from gdfm.pipelines.ingest.sources import AnyPath, find_sources
from gdfm.pipelines.prepare.clicks import plan_parts
from gdfm.pipelines.prepare.held import earlier_held, read_held
from gdfm.pipelines.prepare.job import FOREVER_S, Job, check_share, file_stamp, parse_until
from gdfm.pipelines.prepare.matching import match_actions
from gdfm.pipelines.prepare.period import Tally
from gdfm.pipelines.prepare.publish import publish, sweep
from gdfm.pipelines.prepare.stage import Staged, stage
from gdfm.pipelines.prepare.steps import check_contracts
from gdfm.pipelines.prepare.store import write_tables
from gdfm.pipelines.validation.contracts import start_importing_judge

LATEST = "latest"
_ENOUGH_AFTER_A_GAP = 0.05
"""As a share of the clicks that the gap would usually hold."""


def append(
    data: str | os.PathLike[str],
    raw: AnyPath | Sequence[AnyPath],
    *,
    until: int | str,
    memory_limit: str = "2GB",
    max_bad_share: float = 0.01,
    cluster: str | None = None,
    _step: StepWrapper = unwrapped,
) -> dict[str, Any]:
    """Add the logs `raw` to the dataset `data`, which then is complete up to `until`.

    Returns the manifest, and under `appended` what changed: None if nothing did.
    """
    folder = Path(data).expanduser()
    _check_can_grow(parse_manifest(folder), folder)
    check_share(max_bad_share)
    folder = folder.absolute() if cluster else folder  # the workers start elsewhere
    with (
        claim_output(folder, "dataset") as scratch,
        open_engine(scratch, memory_limit, cluster) as engine,
    ):
        previous = read_manifest(folder)
        lag_s = _lag_s(until)
        until_s = FOREVER_S if lag_s is not None else parse_until(until, previous.spec)
        sources = find_sources(raw, previous.spec, may_be_none=True)
        unread = _step(find_unread)(engine, previous, sources)
        job = Job(
            engine,
            previous.spec,
            previous.protocol,
            list(unread),
            folder,
            until_s,
            max_bad_share,
            previous=previous,
            lines_read=unread,
        )
        reach_s = until_s if lag_s is None or unread else _latest_s(job, previous, Tally()) - lag_s
        if not unread and reach_s <= previous.complete_until:
            sweep(folder, previous)
            return previous.to_dict() | {"appended": None}
        if until_s < previous.complete_until:
            end = format_moment(previous.complete_until, previous.spec.time_zone)
            raise GdfmError(
                f"{folder} is complete up to {end} already, so --until cannot be earlier.\n"
                "If it is not really, prepare it again with the --until at which its log ends."
            )
        manifest = _run_steps(job, previous, lag_s, _step)
    return manifest.to_dict() | {"appended": _changes(previous, manifest)}


def _run_steps(job: Job, previous: Manifest, lag_s: int | None, step: StepWrapper) -> Manifest:
    start_importing_judge()
    staged = step(stage)(job)
    _check_not_doubled(job, previous, staged)
    if lag_s is not None:
        job = replace(
            job,
            until_s=max(
                previous.complete_until,
                _latest_s(job, previous, staged.unmatched.click_times) - lag_s,
            ),
        )
    clicks = step(match_actions)(job, staged.unmatched)
    clicks.add(staged.spilled)
    manifest = step(write_tables)(job, staged, clicks, plan_parts(job, clicks), previous.bins)
    manifest = step(check_contracts)(job, manifest, staged)
    step(publish)(job, manifest)
    return manifest


def _check_can_grow(manifest: Manifest, folder: Path) -> None:
    if manifest.spec.events_of:
        raise GdfmError(
            "Taobao's repair moves purchases in time, so that log cannot be appended to."
        )
    if not manifest.spec.can_grow(manifest.protocol):
        raise GdfmError(
            f"{folder} follows the paper protocol, whose bins need the whole log.\n"
            "Prepare it with --protocol strict and --until, and append to that."
        )


def _lag_s(until: int | str) -> int | None:
    """From `latest` or `latest-2h`."""
    word, minus, lag = str(until).lower().partition("-")
    if word.strip() != LATEST:
        return None
    return parse_duration(lag) if minus else 0


def _latest_s(job: Job, previous: Manifest, new: Tally) -> int:
    """The second before the newest click, new or held, since more of that second may follow.

    Closing a time cannot be undone. So a click after a gap counts only once enough others are there
    too: a broken clock makes few.
    """
    times = Tally(new.hours)
    for held in earlier_held(job, "clicks"):
        times.add(Tally.of(read_held(job, held, ["click_time_s"]).to_series()))
    first_s, latest_s = previous.parts[0].first_time_s, previous.parts[-1].last_time_s
    clicks_per_s = previous.summary["clicks"] / max(HOUR_S, latest_s - first_s)
    left = int(times.hours["rows"].sum())
    for _, rows, from_s, to_s in times.hours.iter_rows():
        if left < _ENOUGH_AFTER_A_GAP * clicks_per_s * (from_s - latest_s):
            break
        latest_s, left = to_s, left - rows
    return latest_s - 1


def _check_not_doubled(job: Job, previous: Manifest, staged: Staged) -> None:
    """Without click ids, a file that was written anew would add its held clicks a second time."""
    paths = {source.source for source in previous.inputs}
    rewritten = [path for path, lines in job.lines_read.items() if str(path) in paths and not lines]
    if (
        rewritten
        and not has_click_ids(job.spec)
        and staged.reasons["late_click"]
        and any(earlier_held(job, "clicks"))
    ):
        raise GdfmError(
            f"{rewritten[0]} has changed since it was read, and seems to repeat its clicks, which "
            "would count twice.\nPut only the new rows in a file, or give the spec a click_id."
        )


def find_unread(engine: Engine, previous: Manifest, sources: list[Path]) -> dict[Path, int]:
    """The files with something new. One that has only grown comes with the lines already read."""
    stamps = {(source.source, source.stamp) for source in previous.inputs}
    known = {source.text_sha256 for source in previous.inputs}
    by_name: dict[str, list[Input]] = {}
    for source in previous.inputs:
        by_name.setdefault(Path(source.source).name, []).append(source)
    unread = {}
    for path in sources:
        if (str(path), file_stamp(path)) in stamps:
            continue
        # It may have grown from one of the few latest of its name, or the last of its very path.
        namesakes = by_name.get(path.name, [])
        origins = namesakes[-3:] + [s for s in namesakes if s.source == str(path)][-1:]
        digest, size, lines_read = hashlib.sha256(), 0, 0
        for chunk in read_log(engine, path, previous.spec):
            for earlier in origins:
                if size < earlier.text_bytes <= size + len(chunk.content):
                    start = digest.copy()
                    start.update(chunk.content[: earlier.text_bytes - size])
                    if start.hexdigest() == earlier.text_sha256:
                        lines_read = max(lines_read, earlier.lines)
            digest.update(chunk.content)
            size += len(chunk.content)
        if digest.hexdigest() in known:
            log.info("%s is in the dataset already.", path)
        else:
            known.add(digest.hexdigest())
            unread[path] = lines_read
    return unread


def _changes(previous: Manifest, manifest: Manifest) -> dict[str, Any]:
    def more(name: str, field: str) -> int:
        return int(getattr(manifest, field).get(name, 0) - getattr(previous, field).get(name, 0))

    return {
        "files": len(manifest.inputs) - len(previous.inputs),
        "accounting": {fate: more(fate, "accounting") for fate in FATES},
        "quarantine_reasons": {
            reason: n
            for reason in manifest.quarantine_reasons
            if (n := more(reason, "quarantine_reasons"))
        },
        "clicks": more("clicks", "summary"),
        "conversions": more("conversions", "summary"),
        "unmatched_conversions": more("unmatched_conversions", "summary"),
    }
