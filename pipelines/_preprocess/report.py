"""The validation report: one page that opens offline."""

from gdfm.data_contracts._manifest import FATES, Manifest
from gdfm.pipelines._pages import render_template
from gdfm.pipelines._preprocess.job import Job
from gdfm.pipelines._preprocess.validate import Suite
from gdfm.sql._loader import parquet, render


def write_report(job: Job, manifest: Manifest, suites: list[Suite]) -> None:
    quarantine = parquet(job.built, manifest.quarantine_files)
    with job.cursor() as cursor:
        examples = cursor.sql(render("quarantine_examples", job.spec, quarantine=quarantine)).pl()
    page = render_template(
        "validation.html",
        manifest=manifest,
        suites=suites,
        fates=FATES,
        quarantined=examples.to_dicts(),
    )
    (job.built / "validation" / "index.html").write_text(page, encoding="utf-8")
