"""Nothing bends the count of conversions in silence."""

import json
from datetime import timedelta

import polars as pl
import pytest
import yaml

from gdfm.data_contracts import GdfmError
from gdfm.pipelines import append, preprocess

from helpers import real_slice, rows, write_lines
from plain_log import EVENTS, JOINED, SPEC, as_events, clicks, counts, joined, save

ZERO = "00000000-0000-0000-0000-000000000000"


def warned(manifest, *words):
    return [w for w in manifest["warnings"] if all(word in w for word in words)]


def rare():
    """6,000 clicks with 40 conversions, all of which are under 1% of the rows."""
    is_kept = pl.int_range(pl.len()) % 150 == 0
    return clicks(6_000, gap_s=200).with_columns(bought_at=pl.when(is_kept).then("bought_at"))


SPOIL = {
    "a bad time": lambda line: (
        line.replace(":", "?", 4) if "buy" in line else line[::-1].replace(":", "?", 1)[::-1]
    ),
    "a bad feature or id": lambda line: line.replace("c", "\ufffd", 1).replace("ad", "\ufffd"),
    "a field too many": lambda line: f"x,{line}",
    "a cut line": lambda line: line[:-1].rpartition(",")[0] if "{" not in line else line[:-1],
}


@pytest.mark.parametrize("shape", ["clicks", "events", "json"])
@pytest.mark.parametrize("how", SPOIL)
@pytest.mark.parametrize("lost", [3, 20])
def test_conversions_in_bad_rows_warn_or_fail(tmp_path, shape, how, lost):
    spec, log = (EVENTS, as_events(rare())) if shape == "events" else (SPEC, rare())
    if shape == "events":
        log = log.select("what", "user", "at", "campaign")
    lines = (log.write_ndjson() if shape == "json" else log.write_csv()).splitlines()
    is_sale = log["what"] == "buy" if shape == "events" else log["bought_at"].is_not_null()
    for row in is_sale.arg_true()[1 : 1 + lost]:
        line = lines[row + (shape != "json")]
        spoilt = SPOIL[how](line)
        if how == "a bad time" and shape == "json":
            spoilt = json.dumps(json.loads(line) | {"bought_at": "soon"})
        lines[row + (shape != "json")] = spoilt
    path = write_lines(tmp_path / "log", lines)
    if lost > 5:
        with pytest.raises(GdfmError, match=r"20 conversions \(50%\) are in bad rows.*line"):
            preprocess(spec, path, tmp_path / "data")
    manifest = preprocess(
        spec, path, tmp_path / "data", max_lost_conversions=0.6 if lost > 5 else None
    )
    assert manifest["summary"]["quarantined_conversions"] == lost
    assert warned(manifest, f"{lost} of 40 conversions are in bad rows")


def test_other_bad_rows_are_no_lost_conversions(tmp_path):
    lines = rare().write_csv().splitlines()
    lines[2:22] = [f"x,{line}" for line in lines[2:12]] + [line[:20] for line in lines[12:22]]
    manifest = preprocess(SPEC, write_lines(tmp_path / "log", lines), tmp_path / "data")
    assert manifest["accounting"]["quarantined"] == 20
    assert not warned(manifest, "bad rows")


def test_an_append_is_judged_by_its_own_conversions(tmp_path):
    log = rare().with_columns(pl.col("bought_at").dt.to_string("iso"))
    preprocess(SPEC, log[:4_500], tmp_path / "data", until=log["clicked_at"][4_499].isoformat())
    spoilt = log[4_500:].with_columns(pl.col("bought_at").str.replace("2024", "24?"))
    with pytest.raises(GdfmError, match=r"10 conversions \(100%\)"):
        append(tmp_path / "data", spoilt, until="30d")


def test_talkingdata_with_spoilt_times_fails(tmp_path):
    log = pl.read_csv(real_slice("talkingdata_sample.csv.gz"), infer_schema=False)
    time = pl.col("attributed_time")
    log = log.with_columns(
        pl.when(time.cum_count() > 22).then("?" + time).otherwise(time).alias("attributed_time")
    )
    spec = {"shape": "clicks", "click_time": "click_time", "conversion_time": "attributed_time"}
    spec |= {"features": {"app": "id"}, "label_window": "12h", "pretraining": "1d"}
    with pytest.raises(GdfmError, match=r"205 conversions \(90%\) are in bad rows"):
        preprocess(spec, log, tmp_path / "data")


def test_a_new_name_for_a_behaviour_is_named(tmp_path):
    log = as_events(rare()).with_columns(
        what=pl.when(pl.int_range(pl.len()) >= 6_030).then(pl.lit("buy_v2")).otherwise("what")
    )
    assert warned(preprocess(EVENTS, log, tmp_path), "10 row(s)", "'buy_v2'")


def renamed(folder, name="bought_at", in_one_file=False):
    def lines(log):
        return [
            json.dumps({key: value for key, value in json.loads(line).items() if value is not None})
            for line in log.write_ndjson().splitlines()
        ]

    old, new = lines(clicks()[:1_000]), lines(clicks()[1_000:].rename({name: "purchased_at"}))
    if in_one_file:
        return [write_lines(folder / "b.jsonl", old + new)]
    return [write_lines(folder / "a.jsonl", old), write_lines(folder / "b.jsonl", new)]


BOTH = r"b\.jsonl has the field 'purchased_at' where other rows have 'bought_at'"


@pytest.mark.parametrize("in_one_file", [False, True])
def test_a_renamed_conversion_field_is_refused_and_its_advice_works(tmp_path, in_one_file):
    raw = renamed(tmp_path, in_one_file=in_one_file)
    with pytest.raises(GdfmError, match=BOTH) as refusal:
        preprocess(SPEC, raw, tmp_path / "data")
    advice = yaml.safe_load(str(refusal.value).split("in its spec: ")[1].splitlines()[0])
    manifest = preprocess(SPEC | advice, raw, tmp_path / "data")
    assert counts(manifest) == (1_500, 300)
    assert not warned(manifest, "stop in")


def test_append_refuses_it_too_unless_allowed(tmp_path):
    old, new = renamed(tmp_path)
    preprocess(SPEC, old, tmp_path / "data", until=clicks()["clicked_at"][999].isoformat())
    with pytest.raises(GdfmError, match=BOTH):
        append(tmp_path / "data", new, until="30d")
    manifest = append(tmp_path / "data", new, until="30d", max_lost_conversions=1)
    assert warned(manifest, "bought_at stop in", "b.jsonl")


def test_a_feature_that_is_renamed_or_a_column_that_goes_blank_is_a_warning(tmp_path):
    manifest = preprocess(SPEC, renamed(tmp_path, "campaign"), tmp_path / "a")
    assert warned(manifest, "campaign stop in", "b.jsonl", "purchased_at instead")
    later = clicks()[1_000:].with_columns(bought_at=None)
    raw = [save(clicks()[:1_000], tmp_path / "a.csv"), save(later, tmp_path / "b.csv")]
    assert warned(preprocess(SPEC, raw, tmp_path / "b"), "bought_at stop in", "b.csv")


@pytest.mark.parametrize("shape", ["clicks", "events"])
def test_overlapping_exports_count_once(tmp_path, shape, in_small_pieces):
    spec, shaped = (SPEC, pl.DataFrame) if shape == "clicks" else (EVENTS, as_events)
    earlier = clicks()[:1_375].with_columns(  # it had not yet seen its last sales
        bought_at=pl.when(pl.int_range(pl.len()) < 1_300).then("bought_at")
    )
    raw = {"daily": shaped(earlier), "intraday": shaped(clicks()[1_000:])}
    assert counts(preprocess(spec, raw, tmp_path)) == (1_500, 300)


def test_a_computed_click_id_counts_them_once(tmp_path):
    spec = SPEC | {"columns": {"id": "concat_ws('|', clicked_at, campaign)"}, "click_id": "id"}
    manifest = preprocess(spec, [clicks()[:1_375], clicks()[1_000:]], tmp_path)
    assert counts(manifest) == (1_500, 300)


def test_shards_of_a_log_with_coarse_times_do_not_overlap(tmp_path):
    log = clicks(6_000, gap_s=200).with_columns(pl.col("clicked_at").dt.truncate("10m"))
    log = log.with_columns(campaign=pl.col("campaign") < "ad4").sample(
        fraction=1, shuffle=True, seed=0
    )
    assert (
        preprocess(SPEC, list(log.iter_slices(1_500)), tmp_path, until="30d")["summary"]["clicks"]
        == 6_000
    )


@pytest.mark.parametrize("shape", ["joined", "events"])
@pytest.mark.parametrize("placeholder", [ZERO, "Unknown"])
def test_a_placeholder_id_joins_nothing(tmp_path, shape, placeholder):
    is_hidden = pl.int_range(pl.len()) % 10 < 3
    log = clicks().with_columns(
        click_id=pl.when(is_hidden).then(pl.lit(placeholder)).otherwise("click_id")
    )
    spec, raw = (JOINED, joined(log)) if shape == "joined" else (EVENTS, as_events(log))
    if placeholder != ZERO:
        assert warned(preprocess(spec, raw, tmp_path), "'Unknown'")
    manifest = preprocess(spec | {"blank_ids": ["unknown"] * (placeholder != ZERO)}, raw, tmp_path)
    assert (*counts(manifest), manifest["accounting"]["action_without_id"]) == (1_500, 150, 150)
    assert warned(manifest, "150 conversions have no id")


def test_a_click_with_a_placeholder_keeps_the_conversion_in_its_own_row(tmp_path):
    log = clicks().with_columns(click_id=pl.lit("0"), order=pl.lit(ZERO))
    spec = SPEC | {"click_id": "click_id", "conversion_id": "order", "blank_ids": 0}
    assert counts(preprocess(spec, log, tmp_path)) == (1_500, 300)


@pytest.mark.parametrize(
    ("hours", "words"), [(-8, "earlier than their click"), (8, "within 8 hour(s)"), (0, None)]
)
def test_conversions_in_another_zone_are_noticed(tmp_path, hours, words):
    log = clicks().with_columns(pl.col("bought_at") + timedelta(hours=hours))
    found = warned(preprocess(JOINED, joined(log), tmp_path), "in one zone?")
    assert [words in warning for warning in found] == [True] * bool(hours)


@pytest.mark.parametrize("last", ["Total,,", "Total: account,300", '"Grand total";', ",Summe"])
def test_a_row_of_totals_is_no_conversion_and_no_bad_row(tmp_path, last):
    ads, sales = joined(clicks(100, gap_s=8_000))
    path = write_lines(tmp_path / "sales.csv", [*sales.write_csv().splitlines(), last])
    manifest = preprocess(JOINED, [ads, path], tmp_path / "data", until="30d")
    assert (*counts(manifest), manifest["accounting"]["totals"]) == (100, 20, 1)
    assert rows(tmp_path / "data", "from quarantine") == []


@pytest.mark.parametrize(
    "more",
    [
        {"columns": {"bought_at": "bought_at - interval 1 second"}},
        {"where": "coalesce(amount, 0) >= 0"},
        {"unnest": "amount"},
        {},
    ],
)
def test_conversions_are_lost_in_sql_that_fails_and_with_a_brand_called_total(tmp_path, more):
    time = pl.col("bought_at").dt.to_string("iso")
    is_spoilt = time.is_not_null() & (pl.int_range(pl.len()) < 3_000)
    log = rare().select(
        pl.lit("Total").alias("brand"),
        pl.exclude("bought_at"),
        amount=pl.when(is_spoilt).then(pl.lit("12 EUR")),
        bought_at=time
        if more.keys() - {"columns"}
        else pl.when(is_spoilt).then("?" + time).otherwise(time),
    )
    with pytest.raises(GdfmError, match=r"20 conversions \(50%\) are in bad rows"):
        preprocess(SPEC | more, save(log, tmp_path / "log.csv"), tmp_path / "data")


def test_a_rename_shows_in_appends_of_a_few_rows_each(tmp_path):
    old, new = renamed(tmp_path)
    times, lines = clicks()["clicked_at"], new.read_text().splitlines()
    preprocess(SPEC, old, tmp_path / "data", until=times[999].isoformat())
    with pytest.raises(GdfmError, match="'purchased_at' where other rows have 'bought_at'"):
        for start in range(0, 40, 10):
            raw = write_lines(tmp_path / f"{start}.jsonl", lines[start : start + 10])
            append(tmp_path / "data", raw, until=times[1_009 + start].isoformat())


def test_a_new_field_that_holds_no_times_is_no_rename(tmp_path):
    is_young = pl.int_range(pl.len()) >= 1_450
    log = clicks().with_columns(
        bought_at=pl.when(~is_young).then("bought_at"),
        coupon=pl.when(is_young & pl.col("bought_at").is_not_null()).then(pl.lit("SPRING24")),
    )
    assert not warned(preprocess(SPEC, save(log, tmp_path / "a.jsonl"), tmp_path / "data"), "stop")


def test_a_column_that_stops_within_a_file_is_a_warning(tmp_path):
    log = clicks().with_columns(bought_at=pl.when(pl.int_range(pl.len()) < 1_000).then("bought_at"))
    assert warned(preprocess(SPEC, log, tmp_path), "bought_at stop in")


def test_exports_overlap_also_where_one_leaves_a_feature_blank(tmp_path):
    intraday = clicks()[1_000:].with_columns(campaign=pl.lit(None, pl.String))
    assert counts(preprocess(SPEC, [clicks()[:1_200], intraday], tmp_path)) == (1_500, 300)
