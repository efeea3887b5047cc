"""A step's cost with 5M bins against 50,000, and two trainings at once against one alone."""

import argparse
import subprocess
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

import torch
from measuring import GDFM
from synthetic import write_dataset

from gdfm.training.loop import Trainer
from gdfm.training.methods import METHODS
from gdfm.training.networks.models import ConversionModel
from gdfm.training.run import make_setup, prepare_method

ROUNDS, STEPS = 5, 10


def stepping(data: Path, all_bins: int):
    """A function that times steps of `sequential`, on clicks that spread over all the bins."""
    setup = make_setup(data, 0, "adaptive", "cpu", {})
    bins = all_bins // len(setup.spec.features)
    rows = setup.sample()[: STEPS * setup.settings.batch_size]
    setup.dataset.spec = spec = replace(
        setup.spec, features=[replace(feature, bins=bins) for feature in setup.spec.features]
    )
    model = ConversionModel(spec.features, setup.settings, torch.tensor([3, 1]), spec)
    model.features[-1].is_streaming = True
    trainer = Trainer(prepare_method(setup, METHODS["sequential"], model), setup)
    skewed = (bins ** torch.rand(rows.features.shape)).int() - 1  # Zipf's law
    rows = replace(rows, features=skewed)

    def seconds_a_step() -> float:
        started = time.perf_counter()
        trainer.learner.learn(rows, setup.rng("steps"), "")
        trainer.average.update()
        trainer.end_window()
        return (time.perf_counter() - started) / STEPS

    return seconds_a_step


def at_once(data: Path, preset: str, trainings: int) -> float:
    started = time.perf_counter()
    train = [GDFM, "train", data, "--method=sequential", f"--preset={preset}", "--force", "-q"]
    running = [
        subprocess.Popen([*train, "--out", f"{data}-run{n}"], stdout=subprocess.DEVNULL)
        for n in range(trainings)
    ]
    assert not any(process.wait() for process in running)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("data/benchmarks"))
    data = write_dataset(parser.parse_args().folder / "steps", 200_000, 4, 1, [0, 900, 36_000])
    few, many = stepping(data, 50_000), stepping(data, 5_000_000)
    pairs = [(few(), many()) for _ in range(ROUNDS + 1)][1:]
    small_ms, large_ms = (1_000 * median(seconds) for seconds in zip(*pairs, strict=True))
    ratio = median(large / small for small, large in pairs)
    print(
        f"A step: {small_ms:.0f} ms with 50,000 bins, {large_ms:.0f} ms with 5M, ratio {ratio:.2f}"
    )
    for preset in ("adaptive", "tuned"):
        alone, two = at_once(data, preset, 1), at_once(data, preset, 2)
        print(f"{preset}: {alone:.0f} s alone, {two:.0f} s for two at once")


if __name__ == "__main__":
    main()
