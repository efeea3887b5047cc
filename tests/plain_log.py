"""A small made-up log whose counts are known: 1,500 clicks, of which every fifth converts."""

from datetime import UTC, datetime, timedelta

import polars as pl

FIRST = datetime(2024, 3, 1, tzinfo=UTC)
CLOCK = {"label_window": "3d", "pretraining": "5d", "stream_window": "1d"}
SPEC = CLOCK | {
    "shape": "clicks",
    "click_time": "clicked_at",
    "conversion_time": "bought_at",
    "features": {"campaign": "text"},
}
JOINED = CLOCK | {
    "shape": "joined",
    "click_id": "click_id",
    "click_time": "clicked_at",
    "conversion_time": "bought_at",
    "features": {"campaign": "text"},
}
EVENTS = CLOCK | {"shape": "events", "event_time": "at", "user": "user", "behaviour": "what"}
EVENTS |= {"click": "view", "conversion": "buy", "features": {"campaign": "text"}}


def clicks(count=1_500, first=FIRST, gap_s=811):
    """A conversion comes within two days."""
    times = [first + timedelta(seconds=n * gap_s) for n in range(count)]
    delays = [
        timedelta(seconds=60 + n * 7_919 % min(170_000, (count - n) * gap_s)) for n in range(count)
    ]
    return pl.DataFrame(
        {
            "click_id": [f"c{n}" for n in range(count)],
            "clicked_at": times,
            "bought_at": [None if n % 5 else times[n] + delays[n] for n in range(count)],
            "campaign": [f"ad{n % 7}" for n in range(count)],
            "country": [("DE", "FR", "São Tomé")[n % 3] for n in range(count)],
        }
    )


def joined(log):
    return log.drop("bought_at"), log.select("click_id", "bought_at").drop_nulls()


def as_events(log):
    views = log.select("campaign", user="click_id", at="clicked_at", what=pl.lit("view"))
    sales = log.select("campaign", user="click_id", at="bought_at", what=pl.lit("buy"))
    return pl.concat([views, sales.drop_nulls()])


def save(table, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    writers = {".csv": table.write_csv, ".jsonl": table.write_ndjson}
    writers.get(path.suffix, table.write_parquet)(path)
    return path


def counts(manifest):
    return manifest["summary"]["clicks"], manifest["summary"]["conversions"]
