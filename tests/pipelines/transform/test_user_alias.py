"""A second id ties a person's devices together. The logs are simulated, or worked out on paper."""

import random

import polars as pl
import pytest
from live_shop import files_naming

from gdfm.data_contracts import GdfmError
from gdfm.data_contracts.manifest import UNKNOWN_INPUT
from gdfm.data_contracts.spec.loading import load_spec
from gdfm.pipelines import append, forget, preprocess, rebuild, validate
from gdfm.pipelines.engine.local import open_engine
from gdfm.pipelines.ingest.reports import to_reports
from gdfm.pipelines.ingest.rows import type_texts
from gdfm.pipelines.transform.attribution import attribute_in_memory

from helpers import rows

START, HOUR, DAY = 1_709_251_200, 3_600, 86_400
WINDOW, REACH = 2 * DAY, 92 * DAY
NAMES = ["at", "what", "device", "account", "item"]
SPEC = {
    "shape": "events",
    "event_time": "at",
    "time_format": "seconds",
    "user": "device",
    "user_alias": "account",
    "behaviour": "what",
    "click": "view",
    "conversion": "buy",
    "ignore": "login",
    "features": {"item": "category"},
    "label_window": "2d",
    "pretraining": "1d",
    "stream_window": "1d",
    "start": str(START),
}
CREDITS = f"""select order_time_s - {START}, if(fate = 'counted', click_time_s - {START}, null)
    from orders left join clicks using (click_id) order by 1"""


def table(events):
    frame = pl.DataFrame([(*event, "x")[:5] for event in events], NAMES, orient="row")
    return frame.with_columns(pl.col("at") + START)


def save(events, path):
    path.parent.mkdir(exist_ok=True)
    table(events).write_csv(path)
    return path


def credits_in_memory(events, folder, **fields):
    """Map each sale's time to that of its click, as `init` tries a draft."""
    spec, texts = load_spec(SPEC | fields), table(events).cast(pl.String).to_dict()
    typed = type_texts(texts, spec, spec.raw_columns).rows.rename({"line": "input_row"})
    typed = typed.with_columns(_input=UNKNOWN_INPUT, _is_kept=True)
    with open_engine(folder) as engine:
        _, actions = attribute_in_memory(
            engine, spec, *to_reports(spec, typed, holds_actions=False)
        )
    counted = actions.filter(fate="counted").select(pl.col("time_s", "filed_s") - START)
    return dict(counted.rows())


ON_PAPER = {
    "a login ties the visit before it": (
        [(10, "view", "d1", ""), (20, "login", "d1", "a"), (90, "buy", "d2", "a")],
        {90: 10},
    ),
    "a tie holds only from then on": (
        [(10, "view", "d1", ""), (90, "buy", "d2", "a"), (91, "login", "d1", "a")],
        {},
    ),
    "a row may have either id alone": (
        [
            *[(10, "view", "", "a"), (20, "login", "d1", "a"), (30, "buy", "d1", "")],
            *[(40, "view", "d1", ""), (50, "buy", "", "a")],
        ],
        {30: 10, 50: 40},
    ),
    "the last click of any device wins": (
        [
            *[(10, "view", "d1", "a"), (20, "view", "d2", "a"), (30, "view", "d3", "b")],
            (90, "buy", "d1", ""),
        ],
        {90: 20},
    ),
    "two accounts share a device, and nothing else": (
        [
            *[(10, "view", "pc", ""), (20, "login", "pc", "a"), (500, "view", "pc", "")],
            *[(510, "login", "pc", "b"), (600, "view", "d9", "b"), (700, "buy", "d1", "a")],
        ],
        {700: 10},
    ),
    "a server names two accounts in one second": (
        [(10, "view", "d1", "a"), (90, "buy", "server", "a"), (90, "login", "server", "b")],
        {90: 10},
    ),
    "an account is no device of the same name": (
        [(10, "view", "7", ""), (90, "buy", "", "7")],
        {},
    ),
    **{
        f"{none!r} is no account": ([(10, "view", "d1", none), (90, "buy", "d2", none)], {})
        for none in ("NULL", "0", "Guest", "0" * 32, "nobody")
    },
    "'nobody' is no device": (
        [(10, "view", "nobody", "a"), (20, "view", "nobody", "b"), (90, "buy", "nobody", "a")],
        {90: 10},
    ),
    "an account with over 50 users is a placeholder": (
        [
            *[(n, "view", f"d{n}", "n.n.") for n in range(50)],
            *[(60, "buy", "d0", "n.n."), (70, "buy", "d50", "n.n."), (80, "buy", "d1", "n.n.")],
        ],
        {60: 49, 80: 1},
    ),
}


@pytest.mark.parametrize("case", ON_PAPER)
def test_on_paper(case, tmp_path):
    events, right = ON_PAPER[case]
    assert credits_in_memory(events, tmp_path, blank_ids=["nobody"]) == right


def draw(rng, days):
    """Few devices and accounts, so that most are shared. No two events have one second."""
    events = []
    for time_s in sorted(rng.sample(range(days * DAY), 500)):
        number, what = rng.randrange(14), rng.choice(["view"] * 3 + ["buy", "buy", "login"])
        account = f"acct{number // 3 if rng.random() < 0.8 else rng.randrange(6):02}"
        ids = rng.choice([(1, 0), (1, 0), (1, 0), (1, 1), (0, 1)])
        events.append(
            (time_s, what, f"dev{number:02}" * ids[0], account * ids[1], rng.choice("xy"))
        )
    return events


def reference(events, *, by_item, first):
    """Pair each sale's time with that of its click, by looking at all rows for each."""
    credits = []
    for now, _, device, account, item in (event for event in events if event[1] == "buy"):
        recent = [event for event in events if now - REACH <= event[0] <= now]

        def account_at(time_s, device, recent=recent):
            ties = [(abs(at - time_s), -at, a) for at, _, d, a, _ in recent if a and d == device]
            return min(ties)[2] if ties else None

        buyer = account_at(now, device) if device else account
        clicks = [
            at
            for at, what, d, a, viewed in recent
            if what == "view" and now - at <= WINDOW and (viewed == item or not by_item)
            if (d and d == device) or (buyer and buyer == (account_at(at, d) if d else a))
        ]
        credits.append((now, (min if first else max)(clicks, default=None)))
    return credits


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_drawn_feed_equals_the_reference_however_it_is_loaded(seed, tmp_path, request):
    if seed == 1:
        request.getfixturevalue("in_small_pieces")
    rng, by_item, first, days = (
        random.Random(seed),
        seed in (1, 2),
        seed >= 2,
        (20, 20, 20, 300)[seed],
    )
    events, data = draw(rng, days), tmp_path / "data"
    spec = SPEC | {"attribution": "first" if first else "last", "item": "item" * by_item}
    # Most rows come in order, and some in any load, earlier or later.
    places = [rng.randrange(4) if rng.random() < 0.2 else e[0] * 4 // (days * DAY) for e in events]
    so_far = []
    for load in range(4):
        new = [event for event, place in zip(events, places, strict=True) if place == load]
        path, so_far = save(new, tmp_path / "raw" / f"{load}.csv"), sorted(so_far + new)
        end_s = days * DAY * (load + 1) // 4
        if load:
            manifest = append(data, path, until=START + end_s)
        else:
            preprocess(spec, path, data, until=START + end_s)
        due = [event for event in so_far if event[0] <= end_s]
        assert rows(data, CREDITS) == reference(due, by_item=by_item, first=first)
    assert sum(manifest["accounting"].values()) == len(events) + 4
    without_ties = [(*event[:3], "" if event[2] else event[3], event[4]) for event in events]
    assert rows(data, CREDITS) != reference(without_ties, by_item=by_item, first=first)


def test_a_late_tie_is_not_known_early_and_goes_with_its_file(tmp_path):
    data, raw = tmp_path / "data", tmp_path / "raw"
    save([(10, "view", "d1", ""), (HOUR, "buy", "d2", "a"), (DAY, "view", "d3", "")], raw / "1.csv")
    preprocess(SPEC, raw, data, until=START + DAY)
    assert rows(data, CREDITS) == [(HOUR, None)]

    logins = [(5 + 60 * n, "login", f"other{n}", f"b{n}") for n in range(9)]
    save([*logins, (20, "login", "d1", "a")], raw / "logins.csv")
    append(data, raw, until=START + 2 * DAY)
    assert rows(data, CREDITS) == [(HOUR, 10)]
    assert rows(data, f"select known_time_s - {START} from orders") == [(DAY + 1,)]

    save(logins, raw / "logins.csv")
    append(data, raw, until=START + 3 * DAY)
    assert rows(data, CREDITS) == [(HOUR, None)]


@pytest.mark.parametrize("history", [[], ["account", "device"]])
def test_either_id_is_forgotten_and_the_labels_stay(tmp_path, history):
    events, data = draw(random.Random(7), 10), tmp_path / "data"
    spec, right = (
        SPEC | {"item": "item", "history": history},
        reference(events, by_item=True, first=False),
    )
    preprocess(spec, save(events, tmp_path / "raw" / "1.csv"), data, until=START + 10 * DAY)
    for column, gone in (("account", "acct01"), ("device", "dev07")):
        assert files_naming([gone], data)
        forget(data, column=column, values=[gone])
        assert not files_naming([gone], data)
    assert files_naming(["acct02"], data) and files_naming(["dev04"], data)

    # An export repeats them, and brings new rows of theirs.
    later = [(11 * DAY, "view", "dev07", "", "x"), (11 * DAY + 5, "login", "dev07", "acct01", "x")]
    later.append((11 * DAY + 9, "buy", "", "acct01", "x"))
    append(data, save(events + later, tmp_path / "raw" / "2.csv"), until=START + 12 * DAY)
    right.append((11 * DAY + 9, 11 * DAY))
    assert rows(data, CREDITS) == right
    rebuild(data)  # which joins the reports anew
    assert rows(data, CREDITS) == right
    assert not files_naming(["acct01", "dev07"], data)
    validate(data)


def test_only_one_file_of_a_funnel_need_have_each_id(tmp_path):
    log = table([(10, "view", "d1", ""), (20, "login", "d1", "a"), (90, "buy", "", "a")])
    log.filter(what="view").select("at", "device", "item").write_csv(tmp_path / "view.csv")
    log.filter(what="login").select("at", "device", "account").write_csv(tmp_path / "login.csv")
    log.filter(what="buy").select("at", "account").write_csv(tmp_path / "buy.csv")
    spec = SPEC | {
        "behaviour": "",
        "files": {name: f"{name}*" for name in ("view", "login", "buy")},
    }
    preprocess(spec, tmp_path / "*.csv", tmp_path / "data", until=START + DAY)
    assert rows(tmp_path / "data", CREDITS) == [(90, 10)]

    log.filter(what="buy").select("at", customer="account").write_csv(tmp_path / "buy-2.csv")
    with pytest.raises(GdfmError, match="has no column 'device', 'account'"):
        append(tmp_path / "data", tmp_path / "*.csv")


def test_the_alias_must_be_another_column():
    with pytest.raises(GdfmError, match="user_alias: is the user's column too"):
        load_spec(SPEC | {"user_alias": "Device"})
