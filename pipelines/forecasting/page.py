"""The forecast's page. Its charts are plain HTML, which follows the screen and prints."""

from typing import Any

import polars as pl

from gdfm.data_contracts.store import Version
from gdfm.pipelines.forecasting.backtest import MANY
from gdfm.pipelines.forecasting.files import Files
from gdfm.pipelines.forecasting.overview import Overview
from gdfm.pipelines.reports.about import about
from gdfm.pipelines.reports.pages import render_template


def render_page(
    version: Version,
    overview: Overview,
    method: str | None,
    replayed: pl.DataFrame | None,
    accuracy: dict[str, dict[str, Any]] | None,
    files: Files,
) -> str:
    replayed_days = []
    if replayed is not None:
        sums = pl.col("seen", "scaled", "expected", "final").sum()
        replayed_days = replayed.group_by("period").agg(sums).sort("period").to_dicts()
    return render_template(
        "forecast.html",
        manifest=version.manifest,
        about=about(version.manifest, files.page.parent, version.folder),
        overview=overview,
        method=method,
        accuracy=accuracy,
        replayed_days=replayed_days,
        many=MANY,
        files=files,
    )
