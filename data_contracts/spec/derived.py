"""The features that are worked out from a click's time and from what came before it."""

from dataclasses import dataclass
from typing import Literal

from gdfm.data_contracts.spec.model import CLICK, Feature, Spec
from gdfm.data_contracts.support.times import DAY_S, HOUR_S

CLOCK_BINS = {"hour": 24, "weekday": 7}
CLOCK_MEANINGS = {
    "click_hour": "The hour of the click, from 0 to 23",
    "click_weekday": "The day of the click, from 0 for Monday to 6",
}

# Fixed, since a history is still filling up during pretraining, whose quantiles would be too low.
EDGES = {
    "count": [0, 1, 2, 3, 4, 6, 9, *(2**power for power in range(4, 22))],
    "age": [
        *(2, 5, 10, 30, 60, 120, 300, 600, 1_800),
        *(hours * HOUR_S for hours in (1, 2, 4, 8, 16)),
        *(days * DAY_S for days in (1, 2, 4, 7, 14, 30, 90)),
    ],
}


@dataclass(frozen=True)
class HistoryInput:
    name: str
    key: str
    events: tuple[str, ...]
    """`CLICK`, or actions."""
    is_age: bool
    """The seconds since the last of them, in place of their count."""

    @property
    def meaning(self) -> str:
        event = self.events[0] if len(self.events) == 1 else "action"
        if self.is_age:
            return f"Seconds since the last {event} of this {self.key}, or blank with none"
        if event == CLICK:
            return f"How many earlier clicks have this {self.key}"
        return f"How many clicks with this {self.key} had their {event} before this one"


def history_inputs(keys: list[str], actions: list[str]) -> list[HistoryInput]:
    inputs = []
    for key in keys:
        inputs += [HistoryInput(f"{key}_past_{e}", key, (e,), False) for e in (CLICK, *actions)]
        inputs.append(HistoryInput(f"{key}_since_click_s", key, (CLICK,), True))
        inputs.append(HistoryInput(f"{key}_since_action_s", key, tuple(actions), True))
    return inputs


def derived_features(time_features: list[str], history: list[HistoryInput]) -> list[Feature]:
    features = [
        Feature(f"click_{name}_bin", f"click_{name}", "clock", CLOCK_BINS[name])
        for name in time_features
    ]
    for part in history:
        kind: Literal["age", "count"] = "age" if part.is_age else "count"
        features.append(Feature(f"{part.name}_bin", part.name, kind, len(EDGES[kind]) + 2))
    return features


def derived_meanings(spec: Spec) -> dict[str, str]:
    """Of the sources of the spec's derived features."""
    known = CLOCK_MEANINGS | {i.name: i.meaning for i in history_inputs(spec.history, spec.actions)}
    return {f.source: known[f.source] for f in spec.features if f.is_derived}
