"""Kills preprocess, append and train at random moments, and makes their writes fail.

After each, a reader must see the old version or the new, and a rerun must give the new. Half of the
kills come at a random time. The rest come just before a random rename, link or delete, since
publishing takes too few milliseconds to be hit by chance.

A limit on file size stands in for a full disk, unless `--small-disk` names one. Power loss is not
tested.
"""

import argparse
import hashlib
import itertools
import json
import multiprocessing
import os
import random
import resource
import shutil
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow.parquet as pq
import torch
import torch._dynamo  # so that each child does not import it again, as Adam would

import gdfm.data_contracts.expectations.suites  # noqa: F401
from gdfm.data_contracts import GdfmError
from gdfm.pipelines import append, preprocess
from gdfm.sql import connect
from gdfm.training import train

SPEC = """
shape: joined
click_id: id
click_time: time
conversion_time: sold
conversion_id: order
time_format: seconds
features: {ad: id}
label_window: 6h
revealing_times: [10min, 1h]
pretraining: 6h
"""
DAY = 86_400
FILE_EVENTS = {"os.rename", "os.link", "os.symlink", "os.remove", "os.rmdir", "shutil.rmtree"}
SETTINGS = {"embedding_size": 4, "hidden_sizes": "8", "small_log_steps": 0}


def write_logs(folder: Path) -> None:
    rng = random.Random(0)
    (folder / "spec.yaml").write_text(SPEC)
    for day in range(2):
        times = range(day * DAY, (day + 1) * DAY, 40)
        clicks = "".join(f"c{t},{t},{t % 7}\n" for t in times)
        sales = "".join(
            f"c{t},{t + rng.randrange(9_000)},o{t}\n" for t in times if rng.random() < 0.2
        )
        (folder / f"{day}-clicks.csv").write_text(f"id,time,ad\n{clicks}")
        (folder / f"{day}-sales.csv").write_text(f"id,sold,order\n{sales}")


def dataset_state(data: Path) -> str:
    with connect(data) as connection:
        tables = [
            connection.sql(f"from {view} order by all").fetchall()
            for view in ("clicks", "snapshots", "counts")
        ]
    manifest = json.loads((data / "manifest.json").read_bytes())
    assert manifest["parts"][-1]["files"]["outcomes"] in (data / "views.sql").read_text()
    return hashlib.sha256(repr([tables, manifest["accounting"]]).encode()).hexdigest()


def run_state(run: Path) -> str:
    metrics = json.loads((run / "metrics.json").read_bytes())
    for name, sha256 in metrics["file_sha256"].items():
        assert hashlib.sha256((run / name).read_bytes()).hexdigest() == sha256, name
    scores = pq.read_table(run / "predictions.parquet").to_pydict()
    weights = torch.load(run / "model.pt", weights_only=True)["weights"]
    content = [scores, metrics["log_loss"], [tensor.tolist() for tensor in weights.values()]]
    return hashlib.sha256(repr(content).encode()).hexdigest()


def in_child(work: Callable[[], object], kill_after_s: float | None = None) -> object:
    """The parent only imports: forking is safe as long as no library has started its threads."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=lambda: sender.send(work()))
    child.start()
    child.join(kill_after_s)
    child.kill()
    child.join()
    if child.exitcode == -signal.SIGKILL:
        return "killed"
    assert child.exitcode == 0
    return receiver.recv()


def counting_file_events(job: Callable[[], object], kill_at: int | None = None) -> int:
    counter = itertools.count()

    def hook(event: str, arguments: tuple) -> None:
        is_ours = event in FILE_EVENTS and os.path.isabs(arguments[event == "os.symlink"])  # noqa: PTH117
        if is_ours and next(counter) == kill_at:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)
    job()
    return next(counter)


def with_failing_writes(
    job: Callable[[], object], out: Path, room: float, disk: Path | None
) -> str:
    """On a small `disk`, leave that share of 1 MB free. Otherwise cap each file's size."""
    if disk:
        with (disk / "ballast").open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(out).free - int(room * 10**6))
    else:
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(2_000 + room * 30_000),) * 2)
    try:
        job()
    except GdfmError as error:
        assert "is full" in str(error), error
        return "refused"
    finally:
        if disk:
            (disk / "ballast").unlink()
    return "finished"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=40, help="of each command")
    parser.add_argument("--full", type=int, default=6, help="runs of each with failing writes")
    parser.add_argument("--small-disk", type=Path, help="an empty file system of about 50 MB")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng = random.Random(options.seed)
    torch.set_num_threads(1)

    with TemporaryDirectory() as fixed, TemporaryDirectory(dir=options.small_disk) as working:
        raw, out = Path(fixed), Path(working) / "out"
        write_logs(raw)
        prepare = partial(preprocess, raw / "spec.yaml", raw / "0-*")
        training = partial(train, settings=SETTINGS, checkpoint_every_s=0.02, resume=True)

        def set_up() -> None:
            prepare(raw / "dataset", until=DAY - 1)
            training(raw / "dataset", raw / "run")
            append(shutil.copytree(raw / "dataset", raw / "grown"), raw / "1-*", until=2 * DAY)

        in_child(set_up)
        jobs = {
            "preprocess": (partial(prepare, out, until=DAY // 2), "dataset", dataset_state),
            "append": (partial(append, out, raw / "1-*", until=2 * DAY), "dataset", dataset_state),
            "train": (partial(training, raw / "grown", out), "run", run_state),
        }
        for name, (job, before, read) in jobs.items():
            seen = try_job(job, partial(read, out), raw / before, out, rng, options)
            print(
                f"{name}: " + ", ".join(f"{n} {what}" for what, n in sorted(seen.items())),
                flush=True,
            )


def try_job(job, state, before: Path, out: Path, rng: random.Random, options) -> Counter[str]:
    def reset() -> None:
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(before, out)

    def look_and_rerun() -> tuple[str, str]:
        seen = state()
        job()
        return seen, state()

    def unbroken() -> tuple[str, int, float, str]:
        old, started = state(), time.perf_counter()
        return old, counting_file_events(job), time.perf_counter() - started, state()

    reset()
    old, events, seconds, new = in_child(unbroken)
    assert old != new
    outcomes: Counter[str] = Counter()
    kills = fulls = 0
    while kills < options.kills or fulls < options.full:
        reset()
        if kills == options.kills:
            failing = partial(with_failing_writes, job, out, rng.random(), options.small_disk)
            how, fulls = f"{in_child(failing)} for want of space", fulls + 1
        elif kills % 2:
            how = in_child(partial(counting_file_events, job), rng.uniform(0, seconds))
        else:
            at = rng.randrange(max(0, events - 40), events)
            how = in_child(partial(counting_file_events, job, at))
        if isinstance(how, int):  # it finished first
            continue
        kills += how == "killed"
        seen, rerun = in_child(look_and_rerun)
        assert seen in (old, new) and rerun == new, how
        assert not any(path.is_symlink() or path.name == ".scratch" for path in out.iterdir())
        outcomes[f"{how}, leaving the {'old' if seen == old else 'new'}"] += 1
    return outcomes


if __name__ == "__main__":
    main()
