"""Fields that the user states are kept, and steer the guessing. 300 of 1,500 clicks convert."""

from datetime import timedelta

import polars as pl
import pytest
import yaml

from gdfm.data_contracts import GdfmError
from gdfm.pipelines import preprocess
from gdfm.pipelines.draft_spec import draft_spec
from gdfm.pipelines.sources.finding import find_sources

from plain_log import as_events, clicks, counts, joined, save

N = pl.int_range(pl.len())


def draft(raw, **given):
    return draft_spec(find_sources(raw).sources, given, "log")


def test_given_times_are_not_judged_by_their_names_and_are_no_guesses(tmp_path):
    log = clicks().rename({"clicked_at": "purchase_updated", "bought_at": "cancelled"})
    log = log.with_columns(
        pl.col("purchase_updated").dt.convert_time_zone("Asia/Tokyo"),
        pl.col("campaign").cast(pl.Categorical),
        pl.col("cancelled").dt.date(),
        click_time=pl.col("purchase_updated") - timedelta(days=9),
    )
    drafted = draft(log, click_time="Purchase Updated", conversion_time="cancelled", value=None)
    assert not {"click_time", "conversion_time", "name"} & set(drafted.guesses)
    assert set(drafted.values["features"]) == {"campaign", "country"}
    assert "Of 300 conversions" in drafted.guesses["label_window"].note
    assert all(g.note and g.value == drafted.values[key] for key, g in drafted.guesses.items())
    assert yaml.safe_load(drafted.text()) == drafted.values
    assert counts(preprocess(drafted.values, log, tmp_path)) == (1_500, 300)


def test_a_given_window_shapes_the_clock():
    drafted = draft(clicks(), label_window=timedelta(hours=6), features={"country": "text"})
    spec = drafted.spec()
    assert spec.label_window_s == 6 * 3_600 and len(spec.revealing_times_s) > 3
    assert drafted.values["features"] == {"country": "text"}
    assert not {"label_window", "features"} & set(drafted.guesses)


def test_given_sql_is_read_first_and_guessed_sql_is_added(tmp_path):
    log = clicks().with_columns(is_deleted=N % 10 == 1, waited=pl.col("bought_at").dt.epoch("s"))
    given = {
        "columns": {"sold": "to_timestamp(waited)"},
        "where": "country = 'DE' or country = 'FR'",
    }
    drafted = draft(log := log.drop("bought_at"), conversion_time="sold", **given)
    assert "Of 200 conversions" in drafted.guesses["label_window"].note
    assert counts(preprocess(drafted.values, log, tmp_path)) == (900, 200)
    assert draft(log, where="is_deleted is not null").values["where"] == "is_deleted is not null"


def test_given_behaviours_need_no_known_words(tmp_path):
    log = as_events(clicks()).with_columns(pl.col("what").replace({"view": "E1", "buy": "E2"}))
    with pytest.raises(GdfmError, match=r"Which column .* says what happened.*'what'"):
        draft(log, shape="events")
    with pytest.raises(GdfmError, match=r"Which value of what .*\n.*--set conversion=e2"):
        draft(log, behaviour="what")
    drafted = draft(log, click="E1", conversion="E2", label_window="3d")
    assert counts(preprocess(drafted.values, log, tmp_path)) == (1_500, 300)


def test_given_columns_tell_clicks_from_conversions():
    views, sales = joined(clicks())
    raw = {"sales": views.rename({"click_id": "a"}), "clicks": sales.rename({"click_id": "b"})}
    values = draft(raw, click_id="a", conversion_click_id="b").values
    assert (values["click_time"], values["conversion_time"]) == ("clicked_at", "bought_at")


def test_a_report_of_totals_with_unknown_names():
    days = pl.date_range(pl.date(2024, 3, 1), pl.date(2024, 3, 20), eager=True)
    report = pl.DataFrame({"tag": days, "ad": "a"}).with_columns(n=N, m=N * 2, pulled=days[-1])
    with pytest.raises(GdfmError, match=r"conversions so far\? It may be 'n', 'm'"):
        draft(report, period="tag")
    drafted = draft(report, period="tag", conversions="m", label_window="7d")
    assert drafted.values["shape"] == "totals" and drafted.values["segments"] == ["ad"]
    assert drafted.spec().label_window_s == 7 * 86_400


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"clicktime": "x"}, "no field 'clicktime'. Did you mean 'click_time'"),
        ({"click_time": "clicked"}, "click_time: the log has no column 'clicked'. Did you mean"),
        ({"features": {"campain": "text"}}, "no column 'campain'. Did you mean 'campaign'"),
        ({"features": [["campaign"]]}, "features must be a list of columns"),
        ({"where": "contry = 'DE'"}, "where: the log has no column 'contry'"),
        ({"where": "country = 'IT'"}, "None meets"),
        ({"columns": {"x": "nothing + 1"}}, "columns.x: the log has no column 'nothing'"),
        ({"click_time": "campaign"}, "campaign holds 'ad0', which does not read as a time"),
        ({"click_time": "clicked_at", "user": "click_id"}, "user belongs to the shape events"),
        ({"label_window": "soon"}, "label_window: "),
        ({"time_zone": "Paris"}, "time_zone: 'Paris' is not a zone"),
        ({"shape": "joined"}, "The shape joined does not fit"),
    ],
)
def test_a_bad_field_is_named(given, message):
    with pytest.raises(GdfmError, match=message):
        draft(clicks(100), **given)


def test_the_command_line_gives_fields(tmp_path, gdfm):
    raw, out = save(clicks(), tmp_path / "log.csv"), tmp_path / "spec.yaml"
    fields = ["label_window=5d", "history=[country]", "features.campaign=text", "click_id="]
    assert gdfm("init", raw, "--out", out, *(f"--set={field}" for field in fields))[0] == 0
    spec = yaml.safe_load(out.read_text())
    assert (spec["label_window"], spec["history"]) == ("5d", ["country"])
    assert spec["features"] == {"campaign": "text"} and "click_id" not in spec
    status, _, error = gdfm("init", raw, "--out", tmp_path / "other.yaml", "--set", "value")
    assert status and "Write FIELD=VALUE" in error
