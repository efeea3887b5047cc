"""Each rule fails on data that is corrupted in its way."""

import shutil
from dataclasses import replace

import polars as pl
import pytest

from gdfm.data_contracts import checks as contracts
from gdfm.data_contracts.store import read_manifest
from gdfm.pipelines.engine.local import open_engine
from gdfm.pipelines.validation.measure import measure
from gdfm.pipelines.validation.scope import Scope
from gdfm.pipelines.validation.validating import check_and_report

from reference import DAY, TAOBAO_END, TAOBAO_START

GOOD_RAW = {
    "user_id": [1],
    "item_id": [2],
    "category_id": [3],
    "behaviour": ["pv"],
    "event_time_s": [TAOBAO_START],
}


@pytest.fixture
def failing(taobao_data, tmp_path):
    """Validate a copy of a dataset after changes to the first file of each table named."""
    manifest = read_manifest(taobao_data)
    spec, root = manifest.spec, shutil.copytree(taobao_data, tmp_path / "data")

    def run(raw=GOOD_RAW, claims=None, **changes):
        for table, change in changes.items():
            path = root / manifest.files(table)[0]
            change(pl.read_parquet(path.read_bytes())).write_parquet(path)
        with open_engine(tmp_path) as engine, engine.cursor(kept=pl.DataFrame(raw)) as cursor:
            measured = {
                False: {"log": measure(cursor, spec, "from kept", contracts.raw_checks(spec))}
            }
            claimed = replace(manifest, **claims or {})
            verdict = check_and_report(
                engine,
                Scope(claimed, root.joinpath, claimed.max_bad_share),
                tmp_path / "report",
                measured,
            )
        assert all(finding.examples and finding.files for _, finding in verdict.failures)
        return {
            f"{suite.name}.{finding.check.name}": finding for suite, finding in verdict.failures
        }

    run.manifest = manifest
    return run


def put(**cells):
    """A change that sets, for each column, one (row, value)."""

    def change(table):
        for column, (row, value) in cells.items():
            table[row, column] = value
        return table

    return change


def test_sound_data_passes(failing):
    assert failing() == {}


def test_raw_rules(failing):
    raw = {"user_id": [-1], "behaviour": ["like"], "event_time_s": [TAOBAO_END], "item_id": [2.5]}
    assert set(
        failing(
            GOOD_RAW | raw,
            claims={"accounting": failing.manifest.accounting | {"repeat": 0}, "max_bad_share": 0},
        )
    ) == {
        "accounting.bad_row_share",
        "raw.user_id",
        "raw.item_id",
        "raw.known_behaviour",
        "raw.event_time_s",
        "accounting.every_row_accounted_for",
    }


def test_click_rules(failing):
    failures = failing(
        clicks=put(
            click_id=(7, 8),
            click_time_s=(9, TAOBAO_START + 2 * DAY),
            item_bin=(3, 10_000),
            user_id=(4, None),
        ),
        outcomes=put(label=(5, None), conversion_delay_s=(6, 3 * DAY + 1), cart_delay_s=(2, -1)),
    )
    assert {name for name in failures if name.startswith("clicks.")} == {
        "clicks.numbered_once",
        "clicks.one_outcome_per_click",
        "clicks.in_time_order",
        "clicks.filed_by_day",
        "clicks.item_bin",
        "clicks.user_id",
        "clicks.label_follows_delay",
        "clicks.conversion_delay_s",
        "clicks.cart_delay_s",
        "clicks.delay_has_logged_time",
    }
    finding = failures["clicks.item_bin"]
    assert (finding.value, [row["click_id"] for row in finding.examples]) == (1, [3])
    assert [name.split("/")[1] for name in finding.files] == ["day=00000"]
    assert "snapshots.one_row_per_click" in failures


def test_snapshot_rules(failing):
    flags = put(
        fav_at_120s=(0, True),
        fav_at_600s=(0, False),
        cart_at_7200s=(1, None),
        conversion_at_259200s=(2, True),
    )
    failures = failing(snapshots=lambda table: flags(table).cast({"click_id": pl.Int32}))
    assert set(failures) == {
        "snapshots.stays_visible",
        "snapshots.shows_only_the_past",
        "snapshots.exists_when_due",
        "snapshots.last_shows_label",
        "snapshots.column_types",
    }


def test_count_rules_and_a_lost_row(failing):
    failures = failing(
        counts=lambda table: table.with_columns(pl.col("n") + 1).head(-1),
        quarantine=lambda table: table.head(-1),
    )
    assert set(failures) == {
        "counts.every_cell_once",
        "counts.adds_up_to_clicks",
        "counts.adds_up_to_conversions",
        "counts.adds_up_to_actions",
        "counts.seen_conversions_are_labelled",
        "accounting.every_row_accounted_for",
    }


def test_every_declared_column_is_checked_for_its_type(failing):
    def wider(table):
        return table.with_columns(pl.selectors.integer().cast(pl.Float64))

    spec = failing.manifest.spec
    failures = failing(
        {name: [0.5] for name in GOOD_RAW} | {"behaviour": pl.Series([None], dtype=pl.String)},
        clicks=wider,
        outcomes=wider,
        counts=lambda table: wider(table).with_columns(action=pl.lit(None, pl.String)),
    )
    for suite, checks in {
        "raw": contracts.raw_checks(spec)[:-1],
        "clicks": contracts.click_checks(spec),
        "counts": contracts.count_checks(spec),
    }.items():
        assert {f"{suite}.{check.name}" for check in checks if check.is_of_column} <= set(failures)
