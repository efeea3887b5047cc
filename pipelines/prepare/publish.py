"""Puts a validated dataset in place, or keeps the report of one that failed."""

import re
import shutil
from pathlib import Path

from gdfm.data_contracts.manifest import MANIFEST_NAME, TABLES, Manifest
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.output import claim_output, is_ours, write_json
from gdfm.data_contracts.support.publishing import (
    publish_file,
    publish_folder,
    publish_together,
    without_readers,
)
from gdfm.pipelines.prepare.job import Job
from gdfm.pipelines.prepare.stage import Staged
from gdfm.pipelines.validation.report import Verdict, describe_failure
from gdfm.pipelines.validation.steps import MOST_LISTED
from gdfm.sql.connection import SCRIPT_NAME, views_script

_OUR_FILE = re.compile(r"(.*-)?[0-9a-f]{12}\.parquet")


def publish(job: Job, manifest: Manifest) -> None:
    """New files have new names, so the old version is whole until the manifest is swapped."""
    write_json(job.built / MANIFEST_NAME, manifest.to_dict())
    (job.built / SCRIPT_NAME).write_text(views_script(Path(), manifest), encoding="utf-8")
    for name in manifest.file_sizes:
        if not job.is_stored(name):
            publish_file(job.built / name, job.out / name)
    publish_folder(job.built / "validation", job.out / "validation")
    (job.out / "report" / "index.html").unlink(missing_ok=True)  # it shows the old version
    publish_together(job.built, job.out, [SCRIPT_NAME, MANIFEST_NAME])
    sweep(job.out, manifest)
    if is_ours(_failed_folder(job.out), "report"):
        shutil.rmtree(_failed_folder(job.out))


def sweep(folder: Path, manifest: Manifest) -> None:
    """Delete the files of earlier versions and killed runs, unless someone may be reading them."""
    listed = {folder / name for name in manifest.file_sizes}
    with without_readers(folder) as is_unread:
        for table in (*TABLES, "held") if is_unread else ():
            for path in sorted((folder / table).rglob("*"), reverse=True):
                if _OUR_FILE.fullmatch(path.name) and path not in listed:
                    path.unlink()
                elif path.is_dir() and not any(path.iterdir()):
                    path.rmdir()


def reject(job: Job, verdict: Verdict, staged: Staged) -> GdfmError:
    """Keep the report and the quarantine beside the output, and say what failed."""
    folder = _failed_folder(job.out)
    with claim_output(folder, "report"):
        shutil.rmtree(folder / "validation", ignore_errors=True)
        shutil.move(job.built / "validation", folder / "validation")
        shutil.move(job.built / staged.quarantine_file, folder / "quarantine.parquet")

    bad_rows = staged.reasons.total() - staged.reasons["late_click"]
    causes = [
        f"{bad_rows:,} rows ({finding.value:.2%}) are bad, more than "
        f"--max-bad-share {job.max_bad_share:g} allows. The first is {staged.first_rejected}."
        if finding.check.name == "bad_row_share"
        else describe_failure(suite, finding)
        for suite, finding in verdict.failures
    ]
    return GdfmError(
        "\n".join(
            [
                f"Validation failed, so nothing was written to {job.out}.",
                *(f"- {cause}" for cause in causes[:MOST_LISTED]),
                f"Report: {folder / 'validation' / 'index.html'}",
            ]
        )
    )


def _failed_folder(out: Path) -> Path:
    named = out if out.name not in ("", "..") else out.resolve()
    return named.with_name(f"{named.name}.failed")
