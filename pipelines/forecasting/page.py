"""The forecast's page. Its charts are plain HTML, which follows the screen and prints."""

from datetime import UTC, datetime
from typing import Any

import polars as pl

from gdfm.data_contracts.manifest import Manifest
from gdfm.pipelines.forecasting.backtest import MANY
from gdfm.pipelines.forecasting.files import Files
from gdfm.pipelines.forecasting.overview import Overview
from gdfm.pipelines.reports.pages import render_template


def render_page(
    manifest: Manifest,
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
        manifest=manifest,
        overview=overview,
        method=method,
        accuracy=accuracy,
        replayed_days=replayed_days,
        many=MANY,
        files=files,
        made_s=int(datetime.now(UTC).timestamp()),
    )
