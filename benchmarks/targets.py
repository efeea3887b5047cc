"""The speed and memory of queries and training, on simulated logs, as in docs/benchmarks.md.

GDFM on 1M clicks is timed from prepared data to metrics, in turn with the plain loop of
baseline.py. Both have the authors' embeddings of 16 and one epoch of pretraining. Running the
frozen networks counts as learning, not as scoring.
"""

import argparse
import cProfile
import json
import pstats
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from measuring import CRITEO_ROWS, GDFM, measure, simulated_log

AS_IN_THE_RELEASE = {"embedding_size": 16, "small_log_steps": 0}
QUERIES = [
    ("select median(delay_s) from delays",),
    ("delay_quantiles",),
    ("delay_curve",),
    ("conversion_rates",),
    ("delay_by_day",),
    ("delay_by_segment", "--by", "campaign"),
]


@dataclass(frozen=True)
class Figure:
    what: str
    values: list[float]
    unit: str = ""
    at_most: float | None = None
    digits: int = 3

    def __str__(self) -> str:
        middle, lowest, highest = (f"{f(self.values):.{self.digits}g}" for f in (median, min, max))
        spread = f" ({lowest} to {highest})" if lowest != highest else ""
        verdict = ""
        if self.at_most is not None:
            is_met = median(self.values) <= self.at_most
            verdict = f"{self.at_most:g}{self.unit}: {'met' if is_met else '**missed**'}"
        return f"| {self.what} | {middle}{self.unit}{spread} | {verdict} |"


@dataclass(frozen=True)
class Bench:
    folder: Path
    scale: float
    repeats: int

    def log(self, dataset: str, rows: int) -> Path:
        return simulated_log(self.folder, dataset, round(rows * self.scale))

    def prepared(self, rows: int) -> Path:
        raw = self.log("criteo", rows)
        measure(GDFM, "preprocess", "criteo", raw, "--out", raw.with_suffix(""), "-q")
        return raw.with_suffix("")


def gdfm(bench: Bench) -> Iterator[Figure]:
    import torch._dynamo  # every optimizer imports it, and neither side should pay for that
    from baseline import train_plainly

    from gdfm.training import train
    from gdfm.training.settings import make_settings

    data, settings = bench.prepared(1_000_000), make_settings("paper", AS_IN_THE_RELEASE)

    def ours(seed: int) -> dict[str, Any]:
        options = {"device": "cpu", "settings": AS_IN_THE_RELEASE, "force": True}
        return train(data, bench.folder / "run", seed=seed, **options)

    def timed(run: Callable[[int], dict[str, Any]], seed: int) -> tuple[float, float]:
        started, auc = time.perf_counter(), run(seed)["auc"]
        return time.perf_counter() - started, auc

    def plain(seed: int) -> dict[str, Any]:
        return train_plainly(data, settings, torch.device("cpu"), seed)

    pairs = [(*timed(ours, seed), *timed(plain, seed)) for seed in range(bench.repeats)]
    seconds, auc, plain_seconds, plain_auc = map(list, zip(*pairs, strict=True))
    yield Figure(f"GDFM on {bench.scale:g}M clicks", seconds, " s")
    ratios = [theirs / mine for theirs, mine in zip(plain_seconds, seconds, strict=True)]
    yield Figure("… times faster than the plain loop", ratios, "×")
    yield Figure("… AUC, over seeds", auc, digits=4)
    yield Figure("… the plain loop's", plain_auc, digits=4)

    with cProfile.Profile() as profile:
        ours(0)
    calls = pstats.Stats(profile).stats

    def spent(*places: str) -> float:
        named = {f"{Path(file).stem}.{name}": v[3] for (file, _, name), v in calls.items()}
        return sum(named[place] for place in places)

    loading = spent("run.make_setup", "stream.__iter__", "pretraining._pools")
    loading -= spent("loop._run_frozen")  # the stream calls the anchor and the action model
    share = (loading + spent("loop._score", "scoring.score_predictions")) / spent("run.train")
    yield Figure("… loading and scoring", [100 * share], "%", 15)


def full_training(bench: Bench) -> Iterator[Figure]:
    run = bench.folder / "run"
    data = bench.prepared(CRITEO_ROWS)
    usage = measure(GDFM, "train", data, "--out", run, "--device=cpu", "--force", "-q")
    steps = json.loads((run / "metrics.json").read_bytes())["stream_steps"]
    name = f"GDFM on {CRITEO_ROWS * bench.scale / 1e6:.3g}M clicks, {steps:,} stream steps"
    yield Figure(name, [usage.seconds], " s", digits=4)
    yield Figure("… peak memory", [usage.peak_gb], " GB", 2)


def commands(bench: Bench) -> Iterator[Figure]:
    def seconds(*arguments: object) -> list[float]:
        return [measure(GDFM, *arguments).seconds for _ in range(1 + 2 * bench.repeats)][1:]

    yield Figure("`gdfm --help`", seconds("--help"), " s", 0.3)
    data = bench.prepared(CRITEO_ROWS)
    for query in QUERIES:
        yield Figure(
            f"`gdfm query`: `{' '.join(query)}`",
            seconds("query", data, *query, "--format=csv"),
            " s",
            1,
        )


SECTIONS: dict[str, Callable[[Bench], Iterator[Figure]]] = {
    "commands": commands,
    "full-training": full_training,
    "gdfm": gdfm,  # last, since a child's peak memory starts at its parent's
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="of every log, for a trial")
    parser.add_argument("--folder", type=Path, default=Path("data/benchmarks"))
    options = parser.parse_args()
    bench = Bench(options.folder, options.scale, options.repeats)
    print("| Work | Median and range | Target |\n| --- | --- | --- |")
    for name, section in SECTIONS.items():
        for figure in section(bench) if name in options.only else ():
            print(figure, flush=True)


if __name__ == "__main__":
    main()
