"""The kinds `category` and `list`, `time_features` and `history`. The logs are simulated."""

import bisect
import json
import random
import shutil
from datetime import UTC, datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

import pandas as pd
import polars as pl
import pytest

from gdfm.data_contracts import GdfmError
from gdfm.data_contracts.spec.derived import EDGES
from gdfm.data_contracts.store import read_manifest
from gdfm.pipelines import Predictor, append, export, predict, preprocess, refresh, report
from gdfm.pipelines.engine import spill
from gdfm.pipelines.ingest.categories import canonical_lists
from gdfm.pipelines.transform import planning
from gdfm.training import train

import own_logs
from helpers import SMALL_NETWORK, predictions, rows
from own_logs import DAY, HOUR, START, W, shop, tables, write_log, write_spec
from plain_log import SPEC, clicks, save
from ported import check_vectors, served

ZOE, DECOMPOSED = "Zo\u00eb", "Zoe\u0308"
HISTORY = ["past_click", "past_conversion", "past_cart", "since_click_s", "since_action_s"]


def bins(data, *names):
    return rows(data, f"select {', '.join(names)} from clicks order by click_id")


def with_values(name, values, count=600):
    log = clicks(count, gap_s=2_027)
    return log.with_columns(pl.Series(name, [values[n % len(values)] for n in range(count)]))


def test_each_frequent_value_has_its_own_bin_and_later_ones_get_spare_bins(tmp_path):
    campaigns = [f"ad{n % 30}" if n < 500 else f"new{n % 5}" for n in range(600)]
    spec = SPEC | {"features": {"campaign": {"kind": "category", "bins": 40}}}
    manifest = preprocess(spec, with_values("campaign", campaigns), tmp_path / "data")
    found = set(zip(campaigns, bins(tmp_path / "data", "campaign_bin"), strict=True))
    assert len(found) == 35
    assert sorted(b for name, (b,) in found if name.startswith("ad")) == list(range(1, 31))
    assert all(31 <= b < 40 for name, (b,) in found if name.startswith("new"))
    assert manifest["bins"]["campaign_bin"]["values"][:4] == ["ad0", "ad1", "ad2", "ad3"]


def test_with_too_few_bins_the_most_frequent_values_get_them(tmp_path):
    values = ["b"] * 5 + ["a"] * 4 + ["c"] * 3 + ["d", "e", None]
    spec = SPEC | {"features": {"campaign": {"kind": "category", "bins": 5}}}
    preprocess(spec, with_values("campaign", values), tmp_path / "data")
    expected = [1] * 5 + [2] * 4 + [3] * 3 + [4, 4, 0]
    assert [b for (b,) in bins(tmp_path / "data", "campaign_bin")[:15]] == expected


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_spellings_of_one_value_share_a_bin(suffix, tmp_path):
    values = ["123", "123.0", " 123.00", ZOE, DECOMPOSED, "TRUE", "true", "0123", "123.5", "null"]
    spec = SPEC | {"features": {"campaign": "category"}}
    preprocess(
        spec, save(with_values("campaign", values), tmp_path / f"log{suffix}"), tmp_path / "d"
    )
    assert [b for (b,) in bins(tmp_path / "d", "campaign_bin")[:10]] == [
        1,
        1,
        1,
        2,
        2,
        3,
        3,
        4,
        5,
        0,
    ]


@pytest.mark.parametrize(
    ("cell", "values"),
    [
        ('["b", "a", "b"]', ["a", "b"]),
        ("['b', 'a', None]", ["a", "b"]),
        ("[b, a, NULL]", ["a", "b"]),
        ('{b,"a"}', ["a", "b"]),
        ("b|a", ["a", "b"]),
        ("b; a,", ["a", "b"]),
        ("one value", ["one value"]),
        ("[1.0,2,2.5,true]", ["1", "2", "2.5", "true"]),
        (r'["a, b","c|d","Zoe\u0308","\ud83d\ude42","\"q\""]', ['"q"', ZOE, "a, b", "c|d", "🙂"]),
        (r"""["it's", 'the \'best\'']""", ["it's", "the 'best'"]),
        (r'["\ud83d"]', ["ud83d"]),
        ("[]", []),
        ('[["a"]]', None),
        ('[{"key": "a"}]', None),
    ],
)
def test_a_list_as_it_is_written(cell, values):
    found = canonical_lists(pl.Series([cell, None]), "(?i)^(?:|null)$")[0]
    assert (found and json.loads(found)) == values


def test_a_list_has_the_same_bins_in_each_format(tmp_path):
    tags = [["a"], ["b", "a"], ["c", "a", "b", "a"], [], None]
    log = with_values("tags", tags)
    spec = SPEC | {"features": {"tags": {"kind": "list", "slots": 2}}}
    for raw in (
        save(log, tmp_path / "log.parquet"),
        save(log, tmp_path / "log.jsonl"),
        save(log.with_columns(pl.col("tags").list.join("|")), tmp_path / "log.csv"),
    ):
        preprocess(spec, raw, tmp_path / "data")
        found = bins(tmp_path / "data", "tags_bin_1", "tags_bin_2")[:5]
        assert found == [(1, 0), (1, 2), (1, 2), (0, 0), (0, 0)]
    report(tmp_path / "data")


def test_the_hour_and_the_weekday_are_in_the_spec_s_zone(tmp_path):
    log, zone = clicks(first=datetime(2024, 3, 5, tzinfo=UTC)), "America/New_York"
    preprocess(SPEC | {"time_features": ["hour", "weekday"], "time_zone": zone}, log, tmp_path)
    local = [moment.astimezone(ZoneInfo(zone)) for moment in log["clicked_at"]]
    assert bins(tmp_path, "click_hour_bin", "click_weekday_bin") == [
        (moment.hour, moment.weekday()) for moment in local
    ]


def slow_history(data, key, window_s):
    """From the dataset's own clicks and the times at which their actions were known."""
    outcomes = [str(data / name) for name in read_manifest(data).files("outcomes")]
    known = ", ".join(
        f"coalesce({a}_known_time_s - click_time_s + 0 * {a}_delay_s, {a}_delay_s)"
        for a in ("conversion", "cart")
    )
    stored = rows(
        data,
        f"select {key}, click_time_s, {known} "
        f"from delays join read_parquet({outcomes}) using (click_id) order by click_id",
    )
    found = []
    for value, now_s, *_ in stored:
        events = [[], [], []]
        for other, click_s, *delays in stored:
            for kind, delay_s in zip(events, [0, *delays], strict=True):
                if other == value and delay_s is not None:
                    age_s = now_s - click_s - delay_s
                    kind += [age_s] if 0 < age_s <= window_s else []
        ages = [min(kind, default=None) for kind in (events[0], events[1] + events[2])]
        found.append([None] * 5 if value is None else [*map(len, events), *ages])
    return found


def binned(history):
    kinds = ["count"] * 3 + ["age"] * 2
    return [
        tuple(
            0 if value is None else 1 + bisect.bisect_left(EDGES[kind], value)
            for kind, value in zip(kinds, values, strict=True)
        )
        for values in history
    ]


def history_bins(data, key):
    return bins(data, *(f"{key}_{name}_bin" for name in HISTORY))


def shop_spec(folder, shape):
    history = {"history": ["user", "brand", "item"], "history_window": "10h"}
    return write_spec(folder / "spec.yaml", shape, **history)


@pytest.mark.parametrize("shape", own_logs.SHAPES)
def test_history_equals_a_slow_count_at_once_and_by_appends(shape, tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "_SHARD_ROWS", 100)
    monkeypatch.setattr(planning, "PART_ROWS", 40)
    files, spec = tables(shape, *shop(seed=3, clicks=400, days=2)), shop_spec(tmp_path, shape)
    preprocess(spec, write_log(tmp_path / "raw", files), tmp_path / "whole", until="48h")
    ends = [0, *(START + hours * HOUR for hours in (13, 14, 30, 48))]
    for start, end in pairwise(ends):
        due = {name: [r for r in its if start < r["due"] <= end] for name, its in files.items()}
        raw = write_log(tmp_path / str(end), {name: its for name, its in due.items() if its})
        if start:
            append(tmp_path / "grown", raw, until=end)
        else:
            preprocess(spec, raw, tmp_path / "grown", until=end)
    for key in ("user", "brand", "item"):
        expected = binned(slow_history(tmp_path / "whole", key, 10 * HOUR))
        assert len(set(expected)) > 50
        assert history_bins(tmp_path / "whole", key) == expected
        assert history_bins(tmp_path / "grown", key) == expected


@pytest.mark.parametrize("shape", own_logs.SHAPES)
def test_editing_the_future_changes_no_click_s_features(shape, tmp_path):
    views, actions = shop(seed=4, clicks=400, days=2)
    now_s, rng = views[250]["time"], random.Random(0)
    edited_views = [v if v["time"] <= now_s else v | {"user": "u1", "item": 2} for v in views]
    edited_actions = [
        action if max(action["when"], action["reported"] or 0) < now_s
        else action | {"reported": max(action["when"], now_s) + rng.randrange(W)}
        for action in actions
    ]  # fmt: skip
    found = []
    for name, log in (("a", (views, actions)), ("b", (edited_views, edited_actions))):
        raw = write_log(tmp_path / f"raw-{name}", tables(shape, *log))
        preprocess(shop_spec(tmp_path, shape), raw, tmp_path / name)
        found.append(bins(tmp_path / name, "click_time_s", "columns('_bin$')"))
    past = [[row for row in its if row[0] <= now_s] for its in found]
    assert past[0] == past[1] and len(past[0]) > 200 and found[0] != found[1]


def test_a_placeholder_has_no_history(tmp_path):
    users = ["00000000-0000-0000-0000-000000000000", "0", None, ZOE, DECOMPOSED]
    spec = SPEC | {"history": ["user"], "blank_ids": [0]}
    preprocess(spec, with_values("user", users), tmp_path)
    assert [b for (b,) in bins(tmp_path, "user_past_click_bin")[:10]] == [
        0,
        0,
        0,
        1,
        2,
        0,
        0,
        0,
        3,
        4,
    ]


@pytest.fixture(scope="module")
def rich(tmp_path_factory):
    """A log, and a run with every new kind of feature."""
    folder, (views, actions) = tmp_path_factory.mktemp("rich"), shop(seed=0)
    views = [view | {"tags": f"t{view['item']}|{(view['brand'] or '')[:1]}"} for view in views]
    features = {"brand": "category", "tags": {"kind": "list", "slots": 3}, "cents": "number"}
    spec = write_spec(
        folder / "spec.yaml",
        "clicks",
        features=features,
        columns={"cents": "price * 100"},
        time_features=["hour", "weekday"],
        conversion_id=None,
        history=["user"],
    )
    [raw] = write_log(folder / "raw", tables("clicks", views, actions))
    preprocess(spec, raw, folder / "data")
    train(folder / "data", folder / "run", method="pretrain", settings=SMALL_NETWORK)
    return folder, raw, [v | {"time": datetime.fromtimestamp(v["time"], UTC)} for v in views]


def test_a_file_a_table_and_the_trainer_give_the_same_scores(rich, tmp_path):
    folder, raw, views = rich
    predict(folder / "run", raw, tmp_path / "p.parquet")
    scores, trained = pl.read_parquet(tmp_path / "p.parquet")["p"], predictions(folder / "run")
    assert scores.gather(trained["click_id"]).to_list() == pytest.approx(trained["p"], abs=1e-6)
    assert scores.n_unique() > 500
    as_lists = [view | {"tags": view["tags"].split("|")} for view in views]
    for given in (views, as_lists, pl.DataFrame(as_lists), pd.read_csv(raw, keep_default_na=False)):
        assert Predictor(folder / "run").score(given)["p"].equals(scores)


def test_a_server_passes_the_derived_inputs_and_needs_no_dataset(rich, tmp_path):
    folder, _, views = rich
    expected = Predictor(folder / "run").score(views)
    passed = [
        {"brand": view["brand"], "tags": view["tags"].split("|")}
        | {"cents": view["price"] and view["price"] * 100}
        | {"click_hour": view["time"].hour, "click_weekday": view["time"].weekday()}
        | {f"user_{name}": value for name, value in zip(HISTORY, history, strict=True)}
        for view, history in zip(
            views, slow_history(folder / "data", "user", 30 * DAY), strict=True
        )
    ]
    run = shutil.copytree(folder / "run", tmp_path / "run")
    assert Predictor(run).score(passed).equals(expected)
    with pytest.raises(GdfmError, match="--data, or pass the columns user_past_click, "):
        Predictor(run).score(views)
    with pytest.raises(GdfmError, match="no 'user_past_cart'"):
        Predictor(run).score(pl.DataFrame(passed).drop("user_past_cart"))

    exported = export(run, tmp_path / "export")
    description = json.loads((exported / "features.json").read_text())
    assert description["format_version"] == 2
    assert {i["column"] for i in description["derived_inputs"]} == set(passed[0]) - {
        "brand",
        "tags",
    }
    check_vectors(exported)
    assert served(exported, passed)[1] == pytest.approx(expected.to_numpy(), abs=1e-5)


def test_a_published_model_finds_its_dataset_and_follows_its_appends(rich, tmp_path):
    folder, raw, views = rich
    data, models = tmp_path / "data", tmp_path / "deep" / "er" / "models"
    preprocess(folder / "spec.yaml", raw, data, until="40h")
    loose = {"max_loss_increase": 99, "max_miscalibration": 99, "settings": SMALL_NETWORK}
    refresh(data, [], run=tmp_path / "run", models=models, until="44h", **loose)
    model = Predictor(models)
    before = model.score(views[-20:])
    append(data, [], until="72h")
    assert model.score(views[-20:]).equals(
        Predictor(models, data=folder / "data").score(views[-20:])
    )
    assert not model.score(views[-20:]).equals(before)


def test_each_element_of_an_unnested_list_is_scored(tmp_path):
    log = with_values("items", [[{"sku": "a"}], [{"sku": "b"}, {"sku": "a"}], []])
    spec = SPEC | {"unnest": "items", "features": {"items.sku": "category"}}
    preprocess(spec, log, tmp_path / "data")
    train(tmp_path / "data", tmp_path / "run", method="pretrain", settings=SMALL_NETWORK)
    model = Predictor(tmp_path / "run")
    a, b, blank = model.score([{"items": {"sku": sku}} for sku in ("a", "b", None)])["p"]
    assert len({a, b, blank}) == 3
    for given in (log.head(3), log.head(3).to_dicts()):
        assert model.score(given).rows() == [(0, a), (1, b), (1, a), (2, blank)]
    predict(tmp_path / "run", save(log.head(3), tmp_path / "new.jsonl"), tmp_path / "p.parquet")
    expected = [(1, 1, a), (2, 1, b), (2, 2, a), (3, 1, blank)]
    assert pl.read_parquet(tmp_path / "p.parquet").rows() == expected


TYPED = {
    "whole": [7, None, 123, -4],
    "fraction": [1.5, 1e-7, 1e20, 2.0, 0.00001],
    "flag": [True, False, None],
    "words": [["a", "b"], ["c"], ["d e", "f"], None],
    "numbers": [[1, 2], [3]],
}


@pytest.mark.parametrize("writer", ["pandas.csv", "polars.csv", "polars.jsonl", "polars.parquet"])
def test_numbers_and_lists_in_a_text_feature_score_as_in_the_log(writer, tmp_path):
    records = [
        row | {name: values[n % len(values)] for name, values in TYPED.items()}
        for n, row in enumerate(clicks(600, gap_s=2_027).to_dicts())
    ]
    log, raw = pl.DataFrame(records), tmp_path / writer
    if writer == "pandas.csv":
        pd.DataFrame(records).to_csv(raw, index=False)
    elif writer == "polars.csv":
        as_json = [json.dumps(words) for words in log["words"].to_list()]
        save(log.with_columns(words=pl.Series(as_json), numbers=pl.lit("[3]")), raw)
        records = [record | {"numbers": [3]} for record in records]
    else:
        save(log, raw)
    preprocess(SPEC | {"features": dict.fromkeys(TYPED, "text")}, raw, tmp_path / "data")
    train(tmp_path / "data", tmp_path / "run", method="pretrain", settings=SMALL_NETWORK)
    trained = predictions(tmp_path / "run")
    for file in (raw, save(pl.DataFrame(records), tmp_path / "typed.parquet")):
        predict(tmp_path / "run", file, tmp_path / "p.parquet")
        scores = pl.read_parquet(tmp_path / "p.parquet")["p"]
        assert scores.gather(trained["click_id"]).to_list() == pytest.approx(trained["p"], abs=1e-6)
    mixed = [r | {"whole": float(r["whole"])} if r["whole"] == 7 else r for r in records]
    for given in (records, mixed, pl.DataFrame(records), pd.DataFrame(records)):
        assert Predictor(tmp_path / "run").score(given)["p"].equals(scores)


def test_a_category_of_prices_and_a_rounded_id(tmp_path):
    raw = save(with_values("tier", ["9.90", "5.50", "10.00"]), tmp_path / "log.csv")
    preprocess(
        SPEC | {"features": {"tier": "category"}, "time_features": "hour"}, raw, tmp_path / "data"
    )
    train(tmp_path / "data", tmp_path / "run", method="pretrain", settings=SMALL_NETWORK)
    raw.write_text(raw.read_text() + "Total,,,,,\n")
    assert predict(tmp_path / "run", raw, tmp_path / "p.parquet") == {"clicks": 600, "bad_rows": 0}
    model, scores = Predictor(tmp_path / "run"), pl.read_parquet(tmp_path / "p.parquet")["p"]
    assert model.score(pd.read_csv(raw)[:600])["p"].equals(scores)
    with pytest.raises(GdfmError, match="unrounded id"):
        model.score([{"tier": 2.385e16, "click_hour": 3}])
