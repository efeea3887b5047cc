"""Puts a validated dataset in place, or keeps the report of one that failed."""

import shutil
from pathlib import Path

from gdfm.data_contracts._errors import GdfmError
from gdfm.data_contracts._manifest import MANIFEST_NAME, PART_TABLES, Manifest
from gdfm.data_contracts._output import claim_output, is_ours, publish_file, write_json
from gdfm.pipelines._preprocess.job import Job
from gdfm.pipelines._preprocess.validate import Suite

_MOST_LISTED = 5


def publish(job: Job, manifest: Manifest) -> None:
    """New files have new names, so the old version is whole until the manifest is swapped."""
    write_json(job.built / MANIFEST_NAME, manifest.to_dict())
    for name in (*manifest.file_sizes, MANIFEST_NAME):
        publish_file(job.built / name, job.out / name)
    if (job.out / "validation").exists():
        (job.out / "validation").rename(job.scratch / "old-validation")
    (job.built / "validation").rename(job.out / "validation")

    listed = {job.out / name for name in manifest.file_sizes}
    for table in (*PART_TABLES, "counts", "quarantine"):
        for path in sorted((job.out / table).rglob("*"), reverse=True):
            if path.suffix == ".parquet" and path not in listed:
                path.unlink()
            elif path.is_dir() and not any(path.iterdir()):
                path.rmdir()
    if is_ours(_failed_folder(job.out), "report"):
        shutil.rmtree(_failed_folder(job.out))


def reject(job: Job, manifest: Manifest, suites: list[Suite], first_rejected: str) -> GdfmError:
    """Keep the report and the quarantine beside the output, and say what failed."""
    folder = _failed_folder(job.out)
    with claim_output(folder, "report"):
        shutil.rmtree(folder / "validation", ignore_errors=True)
        shutil.move(job.built / "validation", folder / "validation")
        shutil.move(job.built / manifest.quarantine_files[0], folder / "quarantine.parquet")

    causes = []
    for suite in suites:
        for finding in suite.failures:
            if finding.check.name == "bad_row_share":
                causes.append(
                    f"{manifest.accounting['quarantined']:,} rows ({finding.value:.2%}) are bad, "
                    f"more than --max-bad-share {job.max_bad_share:g} allows. "
                    f"The first is {first_rejected}."
                )
            else:
                causes.append(
                    f"{suite.name}: {finding.check.name} fails ({finding.value:,}). "
                    f"The rule: {finding.check.description}."
                )
    return GdfmError(
        "\n".join(
            [
                f"Validation failed, so nothing was written to {job.out}.",
                *(f"- {cause}" for cause in causes[:_MOST_LISTED]),
                f"Report: {folder / 'validation' / 'index.html'}",
            ]
        )
    )


def _failed_folder(out: Path) -> Path:
    named = out if out.name not in ("", "..") else out.resolve()
    return named.with_name(f"{named.name}.failed")
