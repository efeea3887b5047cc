"""Trains on the pretended GPU, and says by source line where it waits, works and varies."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise
from unittest.mock import patch

from pretended_gpu import PretendedGpu

from gdfm.training import run as running
from gdfm.training import train
from gdfm.training.optimize.steppers import Stepper

PLAIN = {"cuda_graphs": False, "mixed_precision": False}


@dataclass
class GpuReport:
    """Each counter's keys are like "training/loop.py:12 item"."""

    metrics: dict
    step_waits: Counter
    """In all steps together, also those of pretraining."""
    window_waits: list[Counter]
    """For each complete window of the stream, outside its steps."""
    step_operations: list[Counter]
    """For each step of the stream. Views and allocations do not count."""
    window_operations: list[Counter]
    """For each complete window, outside its steps."""
    reader_waits: Counter
    """Of the thread that reads ahead."""
    varying: Counter
    """The calls in the whole run that are not deterministic on CUDA."""


def train_on_pretended_gpu(data, out, *, settings=None, **options):
    """It takes the options of `train`, and raises where devices are mixed."""
    gpu, steps, edges = PretendedGpu(), [], []
    run_stream = running.run_stream

    def watched(step):
        def run(*arguments, **named):
            start = len(gpu.events)
            loss = step(*arguments, **named)
            while steps and steps[-1].start >= start:  # a step that called its parent's
                steps.pop()
            steps.append(range(start, len(gpu.events)))
            return loss

        return run

    def watched_stream(setup, trainer, journal, *others, **named):
        end_window = journal.end_window

        def mark(*arguments):
            end_window(*arguments)
            edges.append(len(gpu.events))

        edges.append(len(gpu.events))
        with patch.object(journal, "end_window", mark):
            run_stream(setup, trainer, journal, *others, **named)

    with ExitStack() as stack:
        for stepper in _family(Stepper):
            if "step" in vars(stepper):
                stack.enter_context(patch.object(stepper, "step", watched(stepper.step)))
        stack.enter_context(patch.object(running, "run_stream", watched_stream))
        with gpu:
            metrics = train(data, out, device="cuda", settings=PLAIN | (settings or {}), **options)

    def events(places):
        return [gpu.events[place] for place in places]

    in_steps = {place for step in steps for place in step}
    windows = [events(p for p in range(*ends) if p not in in_steps) for ends in pairwise(edges)]
    return GpuReport(
        metrics,
        step_waits=_count("wait", events(sorted(in_steps))),
        window_waits=[_count("wait", window) for window in windows],
        step_operations=[_count("operation", events(s)) for s in steps if s.start >= edges[0]],
        window_operations=[_count("operation", window) for window in windows],
        reader_waits=_count("wait", gpu.events_of_threads),
        varying=_count("varying", gpu.events + gpu.events_of_threads),
    )


def _family(parent):
    return {parent}.union(*map(_family, parent.__subclasses__()))


def _count(kind, events):
    return Counter(f"{event.line} {event.what}" for event in events if event.kind == kind)
