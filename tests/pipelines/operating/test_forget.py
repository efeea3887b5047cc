"""After `forget`, no decoded file names the ids, and all else is as it was. Logs are simulated."""

import json

import polars as pl
import pytest
from live_shop import CLICK, SPEC, Shop, files_naming

from gdfm.data_contracts import GdfmError
from gdfm.data_contracts.store import read_manifest
from gdfm.pipelines import (
    Predictor,
    append,
    forget,
    preprocess,
    rebuild,
    report,
    rollback,
    validate,
)
from gdfm.pipelines.operating.requests import column_named, read_ids
from gdfm.sql import connect

import plain_log
from helpers import real_slice, rows, write_lines
from own_logs import HOUR, START
from ported import check_vectors

GONE = ["person00@example.com", "person07@example.com"]


def test_ids_leave_every_file_and_do_not_come_back(tmp_path, gdfm):
    shop = Shop(tmp_path).start(SPEC | {"history": ["user"]})
    stored = [shop.data, shop.run, shop.models]

    def log(hours):
        shop.log(hours)
        with (shop.incoming / f"{hours[0]:03}-clicks.csv").open("a") as file:
            file.write(
                f"bad{hours[0]},never,s1,{GONE[0]},1\nlate{hours[0]},{START},s1,{GONE[1]},1\n"
            )
            file.write(f"soon{hours[0]},{START + (hours[-1] + 1) * HOUR + 9},s1,{GONE[0]},1\n")

    log(range(14, 16))
    shop.refresh(segments=["user"], until=START + 16 * HOUR - 600)
    report(shop.data)
    named = {
        path.relative_to(shop.data).parts[0] if path.suffix == ".parquet" else path.name
        for path in files_naming(GONE, *stored)
    }
    assert named >= {"reports", "quarantine", "manifest.json", "model.pt", "features.json"}
    outcomes = "select click_id, click_time_s, delay_s, site from delays"
    before, score = rows(shop.data, outcomes), Predictor(shop.models).score([CLICK | {"at": START}])
    [(theirs,)] = rows(shop.data, f"select count(*) from delays where user in {tuple(GONE)}")
    reader = connect(shop.data)  # which would keep the old files

    request = write_lines(tmp_path / "request.txt", [*GONE, "nobody@example.com"])
    words = ("--column", "User", "--values", request, "--run", shop.run, "--models", shop.models)
    status, out, _ = gdfm("forget", shop.data, *words)
    reader.close()
    assert status == 0 and f"3 id(s) of user: {theirs} stored clicks" in out
    assert "1 of them had no stored click" in out
    assert not files_naming(GONE, *stored) and files_naming(["person01@"], shop.data)
    assert rows(shop.data, outcomes) == before
    assert rows(
        shop.data,
        "select count(*), max(user_bin), max(user_past_click_bin) from delays "
        "join clicks using (click_id) where user is null",
    ) == [(theirs, 0, 0)]
    assert Predictor(shop.models).score([CLICK | {"at": START}]).equals(score)
    check_vectors(shop.models)
    validate(shop.data)
    assert rollback(shop.models)["number"] == 1 and not files_naming(GONE, shop.models)

    log(range(16, 18))
    assert shop.refresh()["version"] == 3
    assert not files_naming(GONE, *stored)
    rebuild(shop.data, shop.incoming, spec=SPEC, **shop.live)
    assert not files_naming(GONE, *stored)
    assert rows(shop.data, "select count(delay_s) > 0 from delays where user is null") == [(True,)]
    preprocess(SPEC, shop.incoming, shop.data, force=True)
    assert not files_naming(GONE, shop.data)
    write_lines(shop.data / "manifest.json", ["damaged"])
    preprocess(SPEC, shop.incoming, shop.data)
    assert not files_naming(GONE, shop.data)


def test_ids_leave_computed_columns_and_the_models_from_before_a_rebuild(tmp_path):
    shop, features = (
        Shop(tmp_path).start(),
        {"site": "category", "email": "category", "pair": "category"},
    )
    columns = {"email": "user", "pair": "concat_ws(' ', email, site)"}
    rebuild(
        shop.data,
        shop.incoming,
        spec=SPEC | {"features": features, "columns": columns},
        **shop.live,
    )
    forget(shop.data, column="email", values=GONE[:1], **shop.live)
    assert not files_naming(GONE[:1], shop.data, shop.run, shop.models)
    forget(shop.data, column="user", values=GONE[1:], **shop.live)
    assert not files_naming(GONE[1:], shop.models / "versions" / "000001")
    shop.log([14])
    shop.refresh()
    assert not files_naming(GONE[:1], shop.data, shop.run, shop.models)


def test_a_user_who_joins_rows_keeps_the_held_ones_together(tmp_path):
    log = plain_log.as_events(plain_log.clicks()).with_columns("shopper-" + pl.col("user") + "!")
    log = log.rename({"literal": "shopper"}).drop("user")
    spec = plain_log.EVENTS | {"user": "shopper"}
    preprocess(spec, log, tmp_path / "whole", until="14d")
    preprocess(spec, log, tmp_path / "data", until="10d")
    gone = ["shopper-c5!", "shopper-c1200!"]  # one stored, one held back with its purchase
    assert forget(tmp_path / "data", column="shopper", values=gone)["clicks"] == 1
    assert not files_naming(gone, tmp_path / "data")
    append(tmp_path / "data", [], until="14d")
    assert rows(tmp_path / "data", "from clicks") == rows(tmp_path / "whole", "from clicks")
    assert rows(tmp_path / "data", "select count(delay_s) from delays where shopper is null") == [
        (2,)
    ]


def test_an_order_leaves_the_sales_and_their_refunds(tmp_path):
    clicks, sales = plain_log.joined(plain_log.clicks())
    sales = sales.with_columns(order="order-" + pl.col("click_id") + "!", what=pl.lit("buy"))
    log = {
        "clicks": clicks,
        "sales": pl.concat([sales, sales[:9].with_columns(what=pl.lit("back"))]),
    }
    spec = plain_log.JOINED | {"conversion_id": "order", "behaviour": "what", "conversion": "buy"}
    preprocess(spec | {"refund": "back"}, log, tmp_path, until="12d")
    gone, before = ["order-c5!", "order-c1250!", "order-c1450!"], rows(tmp_path, "from clicks")
    assert {path.relative_to(tmp_path).parts[0] for path in files_naming(gone, tmp_path)} >= {
        "reports",
        "refunds",
    }
    forget(tmp_path, column="order", values=gone)
    assert not files_naming(gone, tmp_path) and rows(tmp_path, "from clicks") == before
    append(tmp_path, [], until="13d")
    assert rows(tmp_path, "select count(*) from clicks where label > net_label") == [(9,)]


def test_a_user_of_the_real_taobao_slice(tmp_path):
    preprocess("taobao", real_slice("taobao_head.csv.gz"), tmp_path)
    [(user, clicks)] = rows(
        tmp_path, "select user_id, count(*) from delays group by 1 order by 2 desc limit 1"
    )
    assert forget(tmp_path, column="user_id", values=[user])["clicks"] == clicks
    assert rows(tmp_path, "select count(*) from delays where user_id is null") == [(clicks,)]
    validate(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "ad 1\nZoë\n",
        "\ufeffCampaign\r\n ad 1 \r\n\r\nZoe\u0308",
        'campaign\n"ad 1"\n="Zoë"\n',
        "'ad 1'\ncampaign\nZoë\n",
        "asked;campaign\n2024-05-01;ad 1\n2024-05-02;Zoë\n",
        "ad 1,\nZoë,\n",
        json.dumps({"campaign": "ad 1"}) + "\n" + json.dumps({"campaign": "Zoë"}),
    ],
)
def test_a_request_as_people_save_it(text, tmp_path):
    preprocess(
        plain_log.SPEC | {"features": {"campaign": "category"}},
        plain_log.clicks(50),
        tmp_path / "d",
    )
    spec = read_manifest(tmp_path / "d").spec
    (tmp_path / "ids.csv").write_bytes(text.encode())
    assert set(read_ids(tmp_path / "ids.csv", column_named("campaign", spec), spec)) == {
        "ad 1",
        "Zoë",
    }


def test_an_unclear_request_changes_nothing(tmp_path):
    data = tmp_path / "data"
    version = preprocess(plain_log.SPEC, plain_log.clicks(50), data)["version_id"]
    for column, lines, message in (
        ("campain", ["ad1"], "Did you mean 'campaign'"),
        ("campaign", ["ad1,ad2", "ad3,ad4"], "one id on each line"),
        ("campaign", ["campaign", " "], "holds no id"),
    ):
        with pytest.raises(GdfmError, match=message):
            forget(data, column=column, values=write_lines(tmp_path / "ids.txt", lines))
    assert read_manifest(data).version_id == version
