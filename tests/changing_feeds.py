"""Draws feeds that are late, repeated, restated and out of order, and works out their answers.

The reference uses dictionaries and loops alone, straight from the rules of docs/changing-feeds.md.
"""

from collections import defaultdict

HOUR, DAY = 3_600, 86_400
START, DAYS, W = 1_709_251_200, 6, 2 * DAY
END = START + (DAYS + 4) * DAY

_SPEC = {
    "features": {"site": "category"},
    "time_format": "seconds",
    "start": START,
    "label_window": "2d",
    "pretraining": "1d",
    "value": "amount",
    "conversion_id": "order",
    "where": "status is distinct from 'rejected'",
}
_SHAPES = {
    "clicks": {"click_id": "id", "click_time": "at", "conversion_time": "sold"},
    "joined": {"click_id": "id", "click_time": "at", "conversion_time": "sold"},
    "events": {"event_time": "at", "user": "user", "item": "item", "behaviour": "what"}
    | {"click": "view", "conversion": "buy"},
}
_COLUMNS = {
    "clicks": {"log": "id at site sold order sku amount status written"},
    "joined": {"clicks": "id at site", "sales": "id sold order sku amount status written"},
    "events": {"log": "at user item what site order amount status written"},
}


def spec_of(shape, has_updated_time):
    spec = _SPEC | {"shape": shape} | _SHAPES[shape]
    spec |= {} if shape == "events" else {"conversion_line": "sku"}
    return spec | ({"updated_time": "written"} if has_updated_time else {})


def draw(rng, shape):
    """Return the clicks, and every version of every line of their orders."""
    clicks, versions = [], []
    for number, at in enumerate(rng.sample(range(START, START + DAYS * DAY), 250)):
        click = {"id": f"c{number}", "at": at, "site": rng.choice("abc")}
        clicks.append(click | {"user": f"u{rng.randrange(30)}", "item": rng.choice("xyz")})
    for click in clicks:
        for order in range(rng.choice([0, 0, 1, 1, 2])):
            sold = click["at"] + rng.choice([0, W, W + 1, *rng.sample(range(3 * DAY), 9)])
            for sku in rng.sample("xyz", rng.choice([1, 1, 2])):
                line = click | {"sold": sold, "order": f"{click['id']}-{order}", "sku": sku}
                written = sold
                for _ in range(rng.choice([1, 1, 2, 3])):
                    status = rng.choice(["pending", "approved", "approved", "rejected"])
                    amount = rng.randrange(1, 100)
                    versions.append(line | {"amount": amount, "status": status, "written": written})
                    written += rng.randrange(1, DAY)
    if shape == "events":
        versions = [version | {"item": version["sku"]} for version in versions]
    return clicks, versions


def deliver(rng, shape, clicks, versions, has_updated_time):
    """Return each day's files, as names and rows.

    Every row comes on its day or some days later, and often again. Without `updated_time` only the
    order of the files says which version is newer, so there versions keep their order.
    """
    days = defaultdict(lambda: defaultdict(list))

    def day_of(time):
        return (time - START) // DAY + rng.choice([0, 0, 0, 1, 4])

    def send(row, day, kind):
        table = "log" if shape != "joined" else kind
        days[day][table].append({name: row.get(name) for name in _COLUMNS[shape][table].split()})

    for click in clicks:
        row, day = click | {"what": "view", "written": click["at"] - 1}, day_of(click["at"])
        if shape == "clicks" and not has_updated_time:  # a later row without its order withdraws it
            send(row, (click["at"] - START) // DAY - 1, "clicks")
            continue
        send(row, day, "clicks")
        # Without ids, a repeat is known by its whole minute, so it takes in all of that.
        if shape != "events" and rng.random() < 0.3:
            send(row, day + rng.choice([0, 1, 3]), "clicks")

    last_day = defaultdict(lambda: -1)
    for version in versions:
        line, day = (version["order"], version["sku"]), day_of(version["written"])
        row = version | {"what": "buy"} | ({"at": version["sold"]} if shape == "events" else {})
        row |= {"site": None} if shape == "events" else {}
        for again in {0, rng.choice([0, 0, 1, 3])}:
            if not has_updated_time:
                day = last_day[line] = max(day, last_day[line] + 1)
            send(row, day + again * has_updated_time, "sales")

    if shape == "events":
        views = sorted((r for d in days.values() for r in d["log"] if r["what"] == "view"), key=_at)
        for number, first in enumerate(rng.sample(range(len(views) - 40), 2)):
            days[50 + number]["log"] += views[first : first + 40]
    return [
        {f"{number:02}-{table}.csv": rng.sample(rows, len(rows)) for table, rows in tables.items()}
        for number, (_, tables) in enumerate(sorted(days.items()))
    ]


def expected(shape, clicks, versions):
    """Return each click's time, label, delay and value, and the total of all standing orders."""
    latest = {}
    for version in sorted(versions, key=lambda version: version["written"]):
        latest[version["order"], version["sku"]] = version
    lines = [line for line in latest.values() if line["status"] != "rejected"]

    def click_of(line):
        if shape != "events":
            return next(click for click in clicks if click["id"] == line["id"])
        key = (line["user"], line["item"])
        earlier = [c for c in clicks if (c["user"], c["item"]) == key and c["at"] <= line["sold"]]
        return max(earlier, key=_at, default=None)

    counted = defaultdict(list)
    for line in lines:
        if (click := click_of(line)) and line["sold"] - click["at"] <= W:
            counted[click["at"]].append(line)
    rows = []
    for at in sorted(click["at"] for click in clicks):
        its = counted[at]
        first_s = min((line["sold"] for line in its), default=None)
        value = sum(line["amount"] for line in its)
        rows.append((at, 1, first_s - at, value) if its else (at, 0, None, 0))
    return rows, sum(line["amount"] for line in lines)


def _at(row):
    return row["at"]
