"""The validation report: one page that opens offline."""

from pathlib import Path

import jinja2

from gdfm.data_contracts._manifest import FATES, Manifest
from gdfm.data_contracts._spec import format_duration
from gdfm.pipelines._preprocess.job import Job
from gdfm.pipelines._preprocess.validate import Suite
from gdfm.sql._loader import parquet, render

_PAGES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parents[1] / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
)
_PAGES.filters.update(thousands="{:,}".format, duration=format_duration)


def write_report(job: Job, manifest: Manifest, suites: list[Suite]) -> None:
    quarantine = parquet(job.built, manifest.quarantine_files)
    with job.cursor() as cursor:
        examples = cursor.sql(render("quarantine_examples", job.spec, quarantine=quarantine)).pl()
    page = _PAGES.get_template("validation.html").render(
        manifest=manifest, suites=suites, fates=FATES, quarantined=examples.to_dicts()
    )
    (job.built / "validation" / "index.html").write_text(page, encoding="utf-8")
