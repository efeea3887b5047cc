"""`gdfm report`: writes the page of a dataset's delays, be it of clicks or of totals."""

from pathlib import Path

from gdfm.data_contracts.store import PAGE, REPORT, is_totals
from gdfm.data_contracts.support.options import takes
from gdfm.data_contracts.support.output import claim_output
from gdfm.data_contracts.support.publishing import publish_file
from gdfm.pipelines.options import Report
from gdfm.pipelines.reports.about import about, link_back
from gdfm.pipelines.reports.delays import render_page
from gdfm.sql.connection import open_dataset


@takes(Report)
def report(options: Report) -> Path:
    """Write the delay report of `data` to its folder `report`, or to `out`, and return the page."""
    root = Path(options.data).expanduser()
    folder = root / REPORT if options.out is None else Path(options.out).expanduser()
    if is_totals(root):
        from gdfm.pipelines.forecasting.output.delays_of_totals import delays_page

        return _publish(delays_page(root), folder)
    connection, version = open_dataset(root)
    with connection:
        about_data = about(version.manifest.inputs, folder, root, REPORT)
        page = _publish(render_page(connection, version.manifest, about_data), folder)
    if options.out is None:
        link_back(version, page)
    return page


def _publish(page: str, folder: Path) -> Path:
    with claim_output(folder, "report") as scratch:
        (scratch / PAGE).write_text(page, encoding="utf-8")
        publish_file(scratch / PAGE, folder / PAGE)
    return folder / PAGE
