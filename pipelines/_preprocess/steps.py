"""The order of the steps, for the command line and for Prefect alike."""

import os
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import duckdb

from gdfm.data_contracts._errors import GdfmError
from gdfm.data_contracts._manifest import Manifest
from gdfm.data_contracts._output import claim_output
from gdfm.data_contracts._spec import PROTOCOLS, load_spec
from gdfm.data_contracts._steps import StepWrapper, unwrapped
from gdfm.pipelines._preprocess.bins import fit_bins
from gdfm.pipelines._preprocess.clicks import make_clicks, plan_parts
from gdfm.pipelines._preprocess.job import Job, open_database, parse_memory_limit, parse_until
from gdfm.pipelines._preprocess.publish import publish, reject
from gdfm.pipelines._preprocess.report import write_report
from gdfm.pipelines._preprocess.sources import find_sources
from gdfm.pipelines._preprocess.stage import Staged, stage
from gdfm.pipelines._preprocess.store import write_tables
from gdfm.pipelines._preprocess.validate import start_importing_judge, validate
from gdfm.pipelines._summaries import describe_fates

AnyPath = str | os.PathLike[str]


def preprocess(
    dataset: str,
    raw: AnyPath | Sequence[AnyPath],
    out: AnyPath,
    *,
    protocol: str = "paper",
    until: int | str | None = None,
    hash_width: int = 1,
    memory_limit: str = "2GB",
    max_bad_share: float = 0.01,
    _step: StepWrapper = unwrapped,
) -> dict[str, Any]:
    """Prepare the raw files or folders `raw` as a dataset in `out`, and return its manifest."""
    spec = load_spec(dataset).with_wider_hashes(hash_width)
    if protocol not in PROTOCOLS:
        raise GdfmError(f"Unknown protocol {protocol!r}. Choose from: {', '.join(PROTOCOLS)}.")
    if not 0 <= max_bad_share <= 1:
        raise GdfmError(
            f"--max-bad-share is a share from 0 to 1, such as 0.05, not {max_bad_share}."
        )
    until_s, memory_bytes = parse_until(until, spec), parse_memory_limit(memory_limit)
    paths = [raw] if isinstance(raw, str | os.PathLike) else raw
    sources = find_sources((Path(path).expanduser() for path in paths), spec)
    folder = Path(out).expanduser()

    with (
        claim_output(folder, "dataset") as scratch,
        open_database(scratch, memory_bytes) as database,
    ):
        job = Job(
            spec=spec,
            protocol=protocol,
            sources=sources,
            out=folder,
            scratch=scratch,
            until_s=until_s,
            memory_bytes=memory_bytes,
            max_bad_share=max_bad_share,
            version_id=uuid.uuid4().hex[:12],
            database=database,
        )
        try:
            return _run_steps(job, _step).to_dict()
        except duckdb.OutOfMemoryException as error:
            raise GdfmError(
                f"--memory-limit {memory_limit} is too small for this log. Raise it."
            ) from error


def _run_steps(job: Job, step: StepWrapper) -> Manifest:
    start_importing_judge()
    staged = step(stage)(job)
    clicks = step(make_clicks)(job, staged.spilled)
    if not clicks.fates["click"]:
        raise GdfmError(
            f"No click is left in the log. Its lines:\n{describe_fates(clicks.fates)}"
            + (f"\nThe first quarantined is {staged.first_rejected}." if staged.reasons else "")
        )
    parts = plan_parts(job, clicks)
    bins = step(fit_bins)(job, clicks, parts)
    manifest = step(write_tables)(job, staged, clicks, parts, bins)
    step(check_contracts)(job, manifest, staged)
    step(publish)(job, manifest)
    return manifest


def check_contracts(job: Job, manifest: Manifest, staged: Staged) -> None:
    suites = validate(job, manifest, staged.measured)
    write_report(job, manifest, suites)
    if any(suite.failures for suite in suites):
        raise reject(job, manifest, suites, staged.first_rejected)
