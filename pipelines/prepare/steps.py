"""The order of the steps, for the command line and for Prefect alike."""

import hashlib
import os
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

from gdfm.data_contracts.manifest import Manifest, is_as_written, parse_manifest
from gdfm.data_contracts.spec.loading import load_spec
from gdfm.data_contracts.spec.model import PROTOCOLS, Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.output import claim_output
from gdfm.data_contracts.support.progress import log
from gdfm.data_contracts.support.publishing import sync
from gdfm.data_contracts.support.steps import StepWrapper, unwrapped
from gdfm.pipelines.engine.local import open_engine
from gdfm.pipelines.ingest.sources import AnyPath, find_sources
from gdfm.pipelines.prepare.bins import fit_bins
from gdfm.pipelines.prepare.clicks import Spilled, make_clicks, plan_parts
from gdfm.pipelines.prepare.job import Job, check_share, file_stamp, parse_until
from gdfm.pipelines.prepare.matching import match_actions
from gdfm.pipelines.prepare.period import settle_period
from gdfm.pipelines.prepare.publish import publish, reject, sweep
from gdfm.pipelines.prepare.stage import Staged, stage
from gdfm.pipelines.prepare.store import write_tables
from gdfm.pipelines.reports.summaries import describe_fates
from gdfm.pipelines.validation.contracts import start_importing_judge
from gdfm.pipelines.validation.scope import Scope
from gdfm.pipelines.validation.steps import check_and_report


def preprocess(
    dataset: str | os.PathLike[str],
    raw: AnyPath | Sequence[AnyPath],
    out: AnyPath,
    *,
    protocol: str | None = None,
    until: int | str | None = None,
    hash_width: int = 1,
    memory_limit: str = "2GB",
    max_bad_share: float = 0.01,
    force: bool = False,
    cluster: str | None = None,
    _step: StepWrapper = unwrapped,
) -> dict[str, Any]:
    """Prepare the files, folders or globs `raw` as a dataset in `out`, and return its manifest.

    `dataset` is `criteo`, `taobao` or the path of a spec. A dataset that was made from the same
    files in the same way is left as it is, unless `force`. `cluster` is the address of a Dask
    scheduler, whose workers then take the shards.
    """
    spec = load_spec(dataset).with_wider_hashes(hash_width)
    protocol = _protocol(protocol, spec)
    check_share(max_bad_share)
    until_s, sources = parse_until(until, spec), find_sources(raw, spec)
    folder = Path(out).expanduser()
    folder = folder.absolute() if cluster else folder  # the workers start elsewhere
    with (
        claim_output(folder, "dataset") as scratch,
        open_engine(scratch, memory_limit, cluster) as engine,
    ):
        options = [version("gdfm"), spec, protocol, str(until), max_bad_share]
        recipe = hashlib.sha256(
            repr([options, sources, *map(file_stamp, sources)]).encode()
        ).hexdigest()
        if not force and (finished := _finished(folder, recipe)):
            log.info("%s was made from the same files already. --force makes it again.", folder)
            sweep(folder, finished)
            return finished.to_dict()
        job = Job(engine, spec, protocol, sources, folder, until_s, max_bad_share, recipe)
        return _run_steps(job, until, _step).to_dict()


def _finished(folder: Path, recipe: str) -> Manifest | None:
    """The dataset in `folder`, if this recipe made it. One that has been appended to is refused."""
    try:
        manifest = parse_manifest(folder)
    except GdfmError:
        return None
    if appends := len(manifest.earlier_versions):
        raise GdfmError(
            f"{folder} has been appended to {appends:,} time(s), and preparing it again would "
            "discard that.\nUse `gdfm append`, another --out, or --force."
        )
    is_same = manifest.recipe == recipe and (folder / "validation" / "index.html").exists()
    if is_same and all(is_as_written(folder, manifest, name) for name in manifest.file_sizes):
        return manifest
    return None


def _protocol(protocol: str | None, spec: Spec) -> str:
    if protocol not in (None, *PROTOCOLS):
        raise GdfmError(f"Unknown protocol {protocol!r}. Choose from: {', '.join(PROTOCOLS)}.")
    if protocol == "paper" and not spec.rules:
        raise GdfmError(
            "The paper protocol uses labels before they are known, and is only for the two "
            "benchmark logs. Leave out --protocol."
        )
    return protocol or ("paper" if spec.rules else "strict")


def _run_steps(job: Job, until: int | str | None, step: StepWrapper) -> Manifest:
    start_importing_judge()
    staged = step(stage)(job)
    if job.spec.rules:
        clicks = step(make_clicks)(job, staged.spilled)
    else:
        _check_complete(job.spec, staged)
        times = staged.unmatched.click_times, staged.unmatched.action_times
        job = settle_period(job, until, *times)
        clicks = step(match_actions)(job, staged.unmatched)
        clicks.add(staged.spilled)
    if not clicks.fates["click"]:
        raise _no_click(clicks, staged)
    if clicks is not staged.spilled:
        shutil.rmtree(job.engine.scratch / "staged")  # its rows are all in `clicks` by now
    parts = plan_parts(job, clicks)
    bins = step(fit_bins)(job, clicks, parts)
    manifest = step(write_tables)(job, staged, clicks, parts, bins)
    with ThreadPoolExecutor(1) as meanwhile:
        settled = meanwhile.submit(_settle, job, clicks, manifest)
        manifest = step(check_contracts)(job, manifest, staged)
    settled.result()
    step(publish)(job, manifest)
    return manifest


def _settle(job: Job, clicks: Spilled, manifest: Manifest) -> None:
    """The disk's part of clearing up and publishing, which then find it done."""
    for run in clicks.runs:
        run.path.unlink()
    for name in manifest.file_sizes:
        sync(job.built / name)


def check_contracts(job: Job, manifest: Manifest, staged: Staged) -> Manifest:
    """Returns the manifest with the validation's warnings."""
    scope = Scope(manifest, job.locate, job.max_bad_share, job.previous)
    verdict = check_and_report(job.engine, scope, job.built / "validation", staged.measured)
    if verdict.failures:
        raise reject(job, verdict, staged)
    return verdict.noted_in(manifest)


def _check_complete(spec: Spec, staged: Staged) -> None:
    """Refuse a log without clicks, or one that would give no conversion by mistake."""
    if staged.unmatched.click_times.hours.is_empty():
        staged.spilled.fates.update(staged.unmatched.fates)
        raise _no_click(staged.spilled, staged)
    if staged.absent:
        raise GdfmError(
            f"No row has the field {', '.join(map(repr, sorted(staged.absent)))}. "
            "Correct its name in the spec."
        )
    if spec.shape == "joined" and True not in staged.measured:
        raise GdfmError(
            "None of these files holds conversions. Pass the click and conversion files together; "
            "if their columns are alike, name the latter in the spec's `conversion_files`."
        )


def _no_click(clicks: Spilled, staged: Staged) -> GdfmError:
    return GdfmError(
        f"No click is left in the log. Its lines:\n{describe_fates(clicks.fates)}"
        + (f"\nThe first quarantined is {staged.first_rejected}." if staged.reasons else "")
    )
