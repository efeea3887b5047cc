"""A slow, obvious preprocessor in plain Python. It shares no code or constants with gdfm."""

import math
from collections import Counter, defaultdict
from fractions import Fraction

MINUTE, HOUR, DAY = 60, 3600, 86400
TAOBAO_START, TAOBAO_END = 1511539200, 1512316800
CRITEO_DELTAS = [0, 6 * MINUTE, 15 * MINUTE, HOUR, DAY, 7 * DAY, 30 * DAY]
TAOBAO_DELTAS = [2 * MINUTE, 10 * MINUTE, 2 * HOUR, DAY, 3 * DAY]
NUMBER_BINS = [64, 16, 128, 64, 128, 64, 512, 512]
HASH_BINS = [512, 128, 256, 256, 64, 256, 256, 16, 256]


def criteo(text, protocol, until=math.inf):
    rows, bad_lines = [], []
    for number, line in enumerate(text.splitlines(), 1):
        fields = line.split("\t")
        try:
            assert len(fields) == 19
            time, conversion = int(fields[0]), int(fields[1]) if fields[1] else None
            assert time >= 0 and (conversion is None or conversion >= time)
            numbers = [int(field) if field else None for field in fields[2:10]]
            hashes = [int(field, 16) if field else 0 for field in fields[10:]]
            rows.append((time, conversion, numbers, hashes))
        except (AssertionError, ValueError):
            bad_lines.append(number)
    complete_until = min(until, max(row[0] for row in rows) + 30 * DAY)
    rows = sorted((row for row in rows if row[0] <= until), key=lambda row: row[0])

    if protocol == "paper":
        binners = [equal_width([r[2][i] for r in rows], n) for i, n in enumerate(NUMBER_BINS)]
    else:
        early = [row for row in rows if row[0] < 10 * DAY]
        binners = [quantile([r[2][i] for r in early], n) for i, n in enumerate(NUMBER_BINS)]

    clicks = []
    for time, conversion, numbers, hashes in rows:
        converted = conversion is not None and conversion <= min(time + 30 * DAY, until)
        features = [binner(value) for binner, value in zip(binners, numbers, strict=True)]
        features += [value % bins for value, bins in zip(hashes, HASH_BINS, strict=True)]
        clicks.append((time, [conversion - time if converted else None], features))
    return tables(clicks, ["conversion"], CRITEO_DELTAS, 10 * DAY, complete_until, bad_lines)


def equal_width(values, bins):
    values = [-1 if value is None else value for value in values]
    low, high = min(values), max(values)

    def binner(value):
        value = -1 if value is None else value
        return 0 if value == low else math.ceil(Fraction(value - low, high - low) * bins) - 1

    return binner


def quantile(values, bins):
    values = sorted(value for value in values if value is not None)
    ranks = [math.ceil(Fraction(k * len(values), bins - 1)) for k in range(1, bins - 1)]
    edges = {values[rank - 1] for rank in ranks if values}
    return lambda value: 0 if value is None else 1 + sum(edge < value for edge in edges)


def taobao(text, protocol, until=math.inf):
    earliest, bad_lines = {}, []
    for number, line in enumerate(text.splitlines(), 1):
        fields = line.split(",")
        if len(fields) != 5 or not TAOBAO_START <= int(fields[4]) < TAOBAO_END:
            bad_lines.append(number)
            continue
        key = (int(fields[0]), int(fields[1]), int(fields[2]), fields[3])
        earliest[key] = min(int(fields[4]), earliest.get(key, math.inf))
    events_of = Counter(key[0] for key in earliest)
    views = sorted(
        (time, *key[:3])
        for key, time in earliest.items()
        if key[3] == "pv" and (protocol == "strict" or events_of[key[0]] >= 10)
    )
    complete_until = min(until, views[-1][0] + 3 * DAY)

    clicks, past = [], defaultdict(list)
    for time, user, item, category in views:
        if time > until:
            break
        buy, cart, fav = (
            earliest[key] - time if (key := (user, item, category, kind)) in earliest else None
            for kind in ("buy", "cart", "fav")
        )
        if buy is not None:
            buy = min(6 * (2 * HOUR if buy <= 10 * MINUTE else buy), 3 * DAY)
        if cart is not None and cart < 0:
            cart = 10 * MINUTE
        if fav is not None and fav < 0:
            fav = 2 * MINUTE
        delays = [None if d is None or time + d > until else d for d in (buy, cart, fav)]

        history = []
        for then, old_item, old_category, old_delays in past[user][-5:]:
            bought, carted, _ = (
                d is not None and (protocol == "paper" or then + d < time) for d in old_delays
            )
            history += [old_item % 10000, old_category % 1000, 1 if bought else 2 if carted else 3]
        features = [user % 1000, item % 10000, category % 1000] + [0] * (15 - len(history))
        clicks.append((time, delays, features + history))
        past[user].append((time, item, category, delays))
    actions, split = ["conversion", "cart", "fav"], TAOBAO_START + 2 * DAY
    return tables(clicks, actions, TAOBAO_DELTAS, split, complete_until, bad_lines)


def tables(clicks, actions, deltas, split, complete_until, bad_lines):
    click_rows, snapshots, counts = [], [], Counter()
    for click_id, (time, delays, features) in enumerate(clicks):
        mature = time + deltas[-1] <= complete_until
        label = 1 if delays[0] is not None else 0 if mature else None
        click_rows.append(
            (click_id, time, "pretrain" if time < split else "stream", label, *delays, *features)
        )
        for delta in deltas:
            seen = [delay is not None and delay <= delta for delay in delays]
            if time + delta <= complete_until:
                snapshots.append((click_id, delta, time + delta, *seen))
            if time < split and mature:
                counts.update((a, delta, int(s), label) for a, s in zip(actions, seen, strict=True))
    cells = [(n, d, a, y) for n in sorted(actions) for d in deltas for a in (0, 1) for y in (0, 1)]
    return {
        "clicks": click_rows,
        "snapshots": snapshots,
        "counts": [(*cell, counts[cell]) for cell in cells],
        "bad_lines": bad_lines,
    }
