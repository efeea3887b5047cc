import polars as pl
import pytest

from gdfm.data_contracts import GdfmError
from gdfm.pipelines import simulate

from helpers import text_of
from reference import DAY, HOUR, TAOBAO_START


@pytest.mark.parametrize("dataset", ["criteo", "taobao"])
@pytest.mark.parametrize("rows", [1, 500])
def test_a_seed_gives_the_same_rows(dataset, rows, tmp_path):
    first, packed, other = (
        text_of(simulate(dataset, tmp_path / name, rows=rows, seed=seed))
        for name, seed in (("a", 3), ("b.gz", 3), ("c", 4))
    )
    assert first == packed != other
    assert first.count("\n") == rows


def test_criteo_is_hard_in_the_ways_the_real_log_is(tmp_path):
    raw = simulate("criteo", tmp_path / "log", rows=300_000)
    names = ["time", "converted", *(f"n{i}" for i in range(8)), *(f"h{i}" for i in range(9))]
    schema = {name: pl.String if name[0] == "h" else pl.Int64 for name in names}
    log = pl.read_csv(raw, separator="\t", has_header=False, schema=schema)
    log = log.with_columns(delay=pl.col("converted") - pl.col("time"))
    delay = log["delay"].drop_nulls()

    assert log["time"].is_sorted() and log["time"].max() // DAY == 59
    assert 0.18 < len(delay) / len(log) < 0.3
    assert 0.3 < (delay <= HOUR).mean() < 0.45 < (delay <= DAY).mean() < 0.62
    assert (delay > 30 * DAY).mean() > 0.005
    assert log["n7"].min() == -1 and log["n7"].max() > 10**6
    assert log["n0"].null_count() and log["h8"].null_count()
    assert log["h2"].value_counts()["count"].max() > 100 * len(log) / log["h2"].n_unique()

    rate = pl.col("delay").is_not_null()
    campaigns = (
        log.group_by("h2")
        .agg(
            pl.len(),
            quick=(pl.col("delay") <= HOUR).mean(),
            drift=rate.filter(pl.col("time") < 20 * DAY).mean()
            - rate.filter(pl.col("time") > 40 * DAY).mean(),
        )
        .top_k(10, by="len")
    )
    assert campaigns["quick"].std() > 0.06  # chance alone gives about 0.02
    assert campaigns["drift"].std() > 0.05


def test_taobao_has_hints_and_the_real_log_s_faults(tmp_path):
    raw = simulate("taobao", tmp_path / "log", rows=300_000)
    log = pl.read_csv(raw, has_header=False, new_columns=["user", "item", "cat", "kind", "time"])
    assert log["user"].is_sorted()
    assert 0 < (log["time"] < TAOBAO_START).mean() < 0.001
    pairs = log.pivot(
        "kind", index=["user", "item", "cat"], values="time", aggregate_function="min"
    )
    bought = pairs["buy"].is_not_null()
    for hint in ("cart", "fav"):
        assert bought.filter(pairs[hint].is_not_null()).mean() > 3 * bought.mean()
    assert 0.1 < (pairs["buy"] < pairs["pv"]).mean() < 0.4
    assert (bought & pairs["pv"].is_null()).any()
    assert (
        log["cat"].n_unique() > 500 and len(log[["item", "cat"]].unique()) > log["item"].n_unique()
    )


def test_bad_arguments(tmp_path):
    with pytest.raises(GdfmError, match="at least 1"):
        simulate("criteo", tmp_path / "log", rows=0)
    with pytest.raises(GdfmError, match="is a folder"):
        simulate("criteo", tmp_path, rows=1)
    with pytest.raises(GdfmError, match="criteo, taobao"):
        simulate("avazu", tmp_path / "log", rows=1)


def test_only_a_simulated_log_is_replaced(tmp_path):
    simulate("criteo", tmp_path / "log", rows=1)
    assert text_of(simulate("criteo", tmp_path / "log", rows=2)).count("\n") == 2
    (tmp_path / "log").write_text("the real log")
    with pytest.raises(GdfmError, match="left alone"):
        simulate("criteo", tmp_path / "log", rows=1)
    assert (tmp_path / "log").read_text() == "the real log"


def test_delay_shapes_differ(tmp_path):
    def within(delays, seconds):
        lines = text_of(
            simulate("criteo", tmp_path / "log", rows=20_000, delays=delays)
        ).splitlines()
        times = [line.split("\t")[:2] for line in lines]
        return pl.Series([int(b) - int(a) <= seconds for a, b in times if b]).mean()

    assert within("slow", HOUR) < 0.15 < 0.3 < within("typical", HOUR)
    assert within("quick", DAY) > 0.65 > within("typical", DAY)
