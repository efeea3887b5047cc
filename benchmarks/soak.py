"""A simulated year of daily refreshes, with all that goes wrong in one. It asserts as it goes.

Every command is a process of its own, forked from one that has imported the libraries, so that
start-up hides nothing. Days of months 3 and 12 are then repeated in turn from copies, to be timed.

It takes about an hour with OMP_NUM_THREADS=1. On a log this small, most of a refresh does not
depend on the rows, so rewriting the predictions would take a greater share on a larger one.
"""

import argparse
import json
import multiprocessing
import os
import random
import resource
import shutil
import signal
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import chdir
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnxscript  # noqa: F401
import polars as pl
import torch
import torch._dynamo
import torch.onnx._internal.exporter._compat
from kills import FILE_EVENTS
from soak_log import CAMPAIGNS, RATES, RENAMED_SPEC, SPEC, Year

import gdfm.data_contracts.expectations.suites  # noqa: F401
from gdfm.data_contracts import GdfmError
from gdfm.data_contracts.store import read_manifest
from gdfm.data_contracts.support.steps import running_steps_with
from gdfm.pipelines import Predictor, forget, preprocess, rebuild, refresh, status
from gdfm.sql import connect

LIVE = {"run": "run", "models": "models"}
GONE = ["shopper-0003", "shopper-0040"]
FIRST_REFRESH = 8
TIMED_DAYS = (70, 77, 84, 343, 350, 357)
TOLERANCE = 1.35
"""Of the served rate over the true one, or its inverse, but for two days after a change."""
MOST_OFF_AROUND_A_DEAD_FEED = 0.2


@dataclass(frozen=True)
class Outcome:
    result: object = None
    error: str = ""
    seconds: float = 0
    peak_gb: float = 0
    history_s: float = 0
    """In the steps that rewrite the predictions and pool the metrics."""


def in_child(work: Callable[[], object], kill_at: int = 0) -> Outcome:
    """It is killed just before its `kill_at`-th rename, link or delete."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    if pid := os.fork():
        sender.close()
        try:
            outcome = receiver.recv()
        except EOFError:
            outcome = Outcome(error="killed")
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert code == 0 or (kill_at and code == -signal.SIGKILL), f"it ended with {code}"
        return outcome
    events, spent, result, error = iter(range(1, 2**62)), {}, None, ""

    def watch(event: str, _: object) -> None:
        if event in FILE_EVENTS and next(events) == kill_at:
            os.kill(os.getpid(), signal.SIGKILL)

    def timed(name: str, call: Callable[[], object], _: bool) -> object:
        started, value = time.perf_counter(), call()
        spent[name] = time.perf_counter() - started
        return value

    if kill_at:
        sys.addaudithook(watch)
    started = time.perf_counter()
    try:
        with running_steps_with(timed):
            result = work()
    except GdfmError as failure:
        error = str(failure)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    history_s = sum(spent.get(name, 0) for name in ("score_predictions", "save_run"))
    sender.send(Outcome(result, error, time.perf_counter() - started, peak_gb, history_s))
    os._exit(0)


def must(work: Callable[[], object]) -> object:
    outcome = in_child(work)
    assert not outcome.error, outcome.error
    return outcome.result


def daily_refresh(year: Year, day: int) -> int:
    options = {"until": year.end_s(day), "subfolders": True}
    return refresh("data", "incoming", **LIVE, **options)["version"]


def served_over_true(year: Year, day: int) -> float:
    """By a service that sends the column's old name and its new one."""
    clicks = [
        {"at": f"{year.date(day)} {hour:02}:30:00", "campaign": name, "ad_group": name}
        | {"shopper": f"shopper-{n * 24 + hour:04}", "price": 5.0}
        for n, name in enumerate(CAMPAIGNS)
        for hour in range(3, 24)  # one day has no 02:30
    ]
    p = Predictor("models").score(clicks)["p"].to_numpy().reshape(len(CAMPAIGNS), -1).mean(axis=1)
    assert np.corrcoef(p, RATES)[0, 1] > 0.8, p
    return float(p.mean() / RATES.mean() / year.lift(day))


def live_through(year: Year, day: int, rng: random.Random, log: list[str]) -> None:
    must(partial(year.deliver, Path("incoming"), day))
    work = partial(daily_refresh, year, day)
    if day in year.kills:
        log.append(in_child(work, kill_at=rng.randrange(1, 90)).error or "not reached")
        must(partial(served_over_true, year, day))
    outcome = in_child(work)
    if day in year.around_dead_days:
        assert not outcome.error, outcome
        reach_s = must(lambda: status("data", **LIVE)["dataset"]["conversions_until_s"])
        last_day = year.dead_days[0] - 1 if day in year.dead_days else day
        assert abs(reach_s - year.end_s(last_day)) < 3_600, (day, reach_s)
    elif day == year.rename:
        assert "has no column 'campaign'" in outcome.error, outcome
        again = partial(rebuild, "data", "incoming", spec=RENAMED_SPEC, subfolders=True, **LIVE)
        for kill_at in (rng.randrange(1, 60), rng.randrange(60, 200)):
            log.append(in_child(again, kill_at).error or "not reached")
            must(partial(served_over_true, year, day))
        must(again)
        must(work)
    elif day == year.late_day + 2:  # the missing clicks have come
        must(partial(rebuild, "data", "incoming", subfolders=True, until=year.end_s(day), **LIVE))
    elif outcome.error:
        assert "failed its comparison" in outcome.error, outcome
        log.append("refused")
    if day == year.deletion:
        must(partial(forget, "data", column="shopper", values=GONE, **LIVE))


def check_final_dataset(year: Year) -> int:
    """Against one that is prepared at once from the same files, and then forgets the same ids."""
    until_s = read_manifest(Path("data")).end_s
    preprocess(RENAMED_SPEC, "incoming", "at-once", until=until_s, subfolders=True)
    forget("at-once", column="shopper", values=GONE)
    for sql in ("from clicks", "from snapshots order by all", "from counts"):
        live, once = (connect(data).sql(sql).pl() for data in ("data", "at-once"))
        assert live.equals(once), sql
    for path in (p for folder in ("data", *LIVE.values()) for p in Path(folder).rglob("*.*")):
        if path.is_file():
            is_table = path.suffix == ".parquet"
            text = repr(pl.read_parquet(path).rows()).encode() if is_table else path.read_bytes()
            assert not any(name.encode() in text for name in GONE), path
    return read_manifest(Path("data")).summary["clicks"]


def keep_copy(folder: Path) -> None:
    for name in ("data", *LIVE.values()):
        shutil.copytree(name, folder / name)
    (folder / "incoming").write_text(json.dumps(list(map(str, Path("incoming").rglob("*.csv")))))


def time_again(year: Year, copy: Path, day: int) -> Outcome:
    """That day's refresh, with the files that had come by then."""
    logs = [*json.loads((copy / "incoming").read_text()), f"incoming/{year.date(day)}"]
    for name in ("data", *LIVE.values()):
        shutil.rmtree(name)
        shutil.copytree(copy / name, name)
    outcome = in_child(lambda: refresh("data", logs, **LIVE, until=year.end_s(day))["version"])
    assert not outcome.error, outcome.error
    return outcome


def print_growth(year: Year, rounds: int) -> None:
    early, late = TIMED_DAYS[:3], TIMED_DAYS[3:]
    pairs = [
        [time_again(year, Path(f"day-{day}"), day) for day in two]
        for two in list(zip(early, late, strict=True)) * rounds
    ]
    for name in ("seconds", "peak_gb", "history_s"):
        third, last = ([getattr(pair[n], name) for pair in pairs] for n in (0, 1))
        ratios = [b / a for a, b in zip(third, last, strict=True)]
        print(
            f"{name}: {statistics.median(third):.2f} in month 3, {statistics.median(last):.2f} in "
            f"month 12, {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        )


def soak(year: Year, timed_days: tuple[int, ...]) -> None:
    for day in range(FIRST_REFRESH):
        must(partial(year.deliver, Path("incoming"), day))
    until_s = year.end_s(FIRST_REFRESH - 1)
    must(partial(preprocess, SPEC, "incoming", "data", until=until_s, subfolders=True))
    ratios, around_dead_feed, log, rng = [], [], [], random.Random(0)
    for day in range(FIRST_REFRESH, year.days):
        if day in timed_days:
            keep_copy(Path(f"day-{day}"))
        live_through(year, day, rng, log)
        ratio = must(partial(served_over_true, year, day))
        if year.lift(day) == year.lift(day - 1) == year.lift(day - 2):
            assert 1 / TOLERANCE < ratio < TOLERANCE, (day, ratio)
            ratios.append(ratio)
        if day in year.around_dead_days:
            assert abs(ratio - 1) < MOST_OFF_AROUND_A_DEAD_FEED, (day, ratio)
            around_dead_feed.append(ratio)
        print(f"{year.date(day)}: served over true {ratio:.2f}", file=sys.stderr)
    clicks = must(partial(check_final_dataset, year))
    print(
        f"{year.days} days and {clicks:,} clicks: equal to preparing at once, and no forgotten id "
        f"is stored.\n{log.count('killed')} kills. {log.count('refused')} model(s) were refused.\n"
        f"Served over true rate: {min(ratios):.2f} to {max(ratios):.2f}, and around the dead feed "
        f"{min(around_dead_feed):.2f} to {max(around_dead_feed):.2f}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="the same events in three weeks")
    parser.add_argument("--clicks", type=int, default=5_000, help="a day")
    parser.add_argument("--rounds", type=int, default=3, help="of timing")
    parser.add_argument(
        "--folder",
        type=Path,
        default=Path("data/benchmarks/soak"),
        help="if it holds a whole year, that is only timed again",
    )
    options = parser.parse_args()
    torch.set_num_threads(1)
    if options.short:
        with TemporaryDirectory() as scratch, chdir(scratch):
            # Once here, or each fork would load the exporter's operators again.
            torch.onnx.export(torch.nn.Linear(1, 1).eval(), (torch.zeros(1),), verbose=False)
            soak(Year.short(options.clicks), ())
        return
    options.folder.mkdir(parents=True, exist_ok=True)
    with chdir(options.folder):
        if not Path("at-once").exists():
            soak(Year(options.clicks), TIMED_DAYS)
        if options.rounds:
            print_growth(Year(options.clicks), options.rounds)


if __name__ == "__main__":
    main()
