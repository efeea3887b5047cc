"""A small shop, logged in each of the three shapes, and the slow obvious way to read it."""

import csv
import hashlib
import random
from datetime import UTC, datetime

import yaml

START = 1_709_251_200  # 2024-03-01 00:00 UTC
HOUR, DAY = 3_600, 86_400
W, DELTAS, PRETRAINING = 6 * HOUR, [0, 600, 2 * HOUR, 6 * HOUR], 12 * HOUR
CLASSES = ["small", "large"]

COMMON = {
    "features": {
        "item": {"kind": "id", "bins": 7},
        "brand": {"kind": "text", "bins": 11},
        "price": {"kind": "number", "bins": 4},
    },
    "reported_time": "reported",
    "conversion_id": "order",
    "outcome": {"column": "size", "classes": CLASSES},
    "label_window": "6h",
    "revealing_times": ["0s", "10min", "2h"],
    "pretraining": "12h",
    "stream_window": "2h",
    "start": "2024-03-01",
}
BY_BEHAVIOUR = {
    "behaviour": "kind",
    "conversion": "buy",
    "actions": {"cart": "cart"},
    "ignore": "scroll",
}
SHAPES = {
    "clicks": {"click_time": "time", "conversion_time": "bought", "actions": {"cart": "carted"}},
    "events": {
        "event_time": "time",
        "user": "user",
        "item": "item",
        "click": "view",
        **BY_BEHAVIOUR,
    },
    "joined": {
        "click_id": "click_id",
        "click_time": "time",
        "conversion_time": "when",
        **BY_BEHAVIOUR,
    },
}


def write_spec(path, shape, **changes):
    fields = {"shape": shape, **SHAPES[shape], **COMMON, **changes}
    path.write_text(
        yaml.safe_dump({k: v for k, v in fields.items() if v is not None}, sort_keys=False)
    )
    return path


def shop(seed, clicks=600, days=3):
    """Times are whole multiples of 5 minutes, give or take a second, so many lie on a boundary."""
    rng = random.Random(seed)

    def some_time(most):
        return max(0, rng.randrange(0, most, 300) + rng.choice([-1, 0, 0, 0, 1]))

    views, actions = [], []
    for number, time in enumerate(sorted(START + some_time(days * DAY) for _ in range(clicks))):
        view = {
            "click_id": f"c{number}",
            "time": time,
            "user": f"u{rng.randrange(12)}",
            "item": rng.randrange(-1, 9),
            "brand": rng.choice(["acme", "Zoë", "a, b", 'the "best"', "NA", None]),
            "price": rng.choice([None, round(rng.uniform(0, 50), 2), 9.99]),
        }
        views.append(view)
        for kind in ("buy", "buy", "cart", "scroll"):
            if rng.random() < 0.15 + 0.02 * view["item"]:
                when = (
                    time
                    + some_time(rng.choice([900, 3 * HOUR, 8 * HOUR]))
                    - 600 * (rng.random() < 0.05)
                )
                action = view | {"kind": kind, "when": when, "size": rng.choice(CLASSES)}
                action |= {"order": rng.choice([None, f"o{len(actions)}", f"o{len(actions)}"])}
                action |= {"reported": rng.choice([None, when - 60, when + some_time(2 * HOUR)])}
                actions.append(action)
                if action["order"] and rng.random() < 0.3:  # again, perhaps for the click before
                    again = rng.choice([{}, {"click_id": f"c{max(0, number - 1)}"}])
                    actions.append(action | again | {"reported": when + some_time(3 * HOUR)})
    return views, actions


def tables(shape, views, actions):
    """The rows of each file of the log. `due` is when a row would be written."""

    def known(action):
        return max(action["when"], action["reported"] or 0)

    if shape == "joined":
        columns = ("click_id", "kind", "when", "reported", "order", "size")
        return {
            "clicks": [view | {"due": view["time"]} for view in views + views[::50]],
            "conversions": [{key: a[key] for key in columns} | {"due": known(a)} for a in actions],
        }
    if shape == "events":
        blank = dict.fromkeys(("reported", "order", "size"))
        rows = [view | {"kind": "view", "due": view["time"]} | blank for view in views]
        rows += [
            {key: a[key] for key in rows[0] if key != "due"} | {"time": a["when"], "due": known(a)}
            for a in actions
        ]
        return {"events": sorted(rows, key=lambda row: row["due"])}
    rows = []
    for view in views:
        own = [
            a for a in actions if a["click_id"] == view["click_id"] and a["when"] >= view["time"]
        ]
        buy, cart = (next((a for a in own if a["kind"] == kind), {}) for kind in ("buy", "cart"))
        rows.append(
            view
            | {"bought": buy.get("when"), "carted": cart.get("when"), "due": view["time"]}
            | {key: buy.get(key) for key in ("reported", "order", "size")}
        )
    return {"clicks": rows}


def write_csv(path, rows, names=None):
    def spelled(key, value):
        is_time = key in ("time", "when", "reported", "bought", "carted") and value
        return f"{datetime.fromtimestamp(value, UTC):%Y-%m-%d %H:%M:%S}" if is_time else value

    names = [name for name in names or rows[0] if name != "due"]
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([names, *([spelled(n, row[n]) for n in names] for row in rows)])
    return path


def write_log(folder, files):
    folder.mkdir(exist_ok=True)
    return [write_csv(folder / f"{name}.csv", rows) for name, rows in files.items()]


def expected_clicks(shape, files, until, attribution="last", delay_to="when"):
    """The `clicks` view, with each click's `raw_delay_s` at the end.

    In the formats 1 and 2, a delay ran to the time `known`.
    """
    clicks, actions = _clicks_and_actions(shape, files, attribution)
    clicks = sorted((c for c in clicks if c["time"] <= until), key=lambda click: click["time"])
    outcomes, orders = {}, set()
    for action in sorted(actions, key=lambda a: (a["known"], a["rank"])):
        order = action["kind"], action["order"], action["item"] if shape == "events" else None
        if action["known"] > until or (action["order"] and order in orders):
            continue
        orders.add(order)
        earlier = [
            n
            for n, c in enumerate(clicks)
            if c["key"] == action["key"] and c["time"] <= action["when"]
        ]
        in_reach = [n for n in earlier if action[delay_to] - clicks[n]["time"] <= W]
        if earlier:
            number = in_reach[0] if attribution == "first" and in_reach else earlier[-1]
            outcomes.setdefault((number, action["kind"]), []).append(action)

    prices = sorted(
        c["price"] for c in clicks if c["time"] < START + PRETRAINING and c["price"] is not None
    )
    edges = sorted({prices[-(-len(prices) * third // 3) - 1] for third in (1, 2)})
    rows = []
    for number, click in enumerate(clicks):
        buy, cart = (
            min(
                outcomes.get((number, kind), []),
                key=lambda a: (a[delay_to], a["when"], a["known"]),
                default=None,
            )
            for kind in ("buy", "cart")
        )
        delays = [
            a[delay_to] - click["time"] if a and a[delay_to] - click["time"] <= W else None
            for a in (buy, cart)
        ]
        unconverted = 0 if click["time"] + W <= until else None
        brand, price = click["brand"], click["price"]
        rows.append(
            (
                number,
                click["time"],
                "pretrain" if click["time"] < START + PRETRAINING else "stream",
                unconverted if delays[0] is None else 1 + CLASSES.index(buy["size"]),
                *delays,
                click["item"] % 7,
                int(hashlib.md5(brand.encode()).hexdigest()[:8], 16) % 11 if brand else 0,
                0 if price is None else 1 + sum(edge < price for edge in edges),
                buy and buy["when"] - click["time"],
            )
        )
    return rows


def _clicks_and_actions(shape, files, attribution):
    if shape == "events":
        rows = [
            row | {"key": (row["user"], row["item"]), "when": row["time"]}
            for row in files["events"]
        ]
        clicks, actions = [row for row in rows if row["kind"] == "view"], rows
    elif shape == "joined":
        clicks = list(
            {row["click_id"]: row | {"key": row["click_id"]} for row in files["clicks"]}.values()
        )
        actions = [row | {"key": row["click_id"]} for row in files["conversions"]]
    else:
        clicks, actions = [], []
        for number, row in enumerate(files["clicks"]):
            row = row | {"key": (row["order"], row["time"]) if row["order"] else number}
            row["rank"] = row["time"] * (1 if attribution == "first" else -1)
            clicks += [row] * all(row["key"] != click["key"] for click in clicks)
            actions.append(row | {"kind": "buy", "when": row["bought"]})
            actions.append(
                row | {"kind": "cart", "when": row["carted"], "reported": None, "order": None}
            )
    return clicks, [
        {"rank": 0} | a | {"known": max(a["when"], a["reported"] or 0)}
        for a in actions
        if a["kind"] in ("buy", "cart") and a["when"]
    ]
