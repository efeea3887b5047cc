"""Signs of a mistake in data that meets every contract. docs/validation.md lists the names."""

from typing import Any

import polars as pl

from gdfm.data_contracts.coverage import why_unscored, why_untrainable
from gdfm.data_contracts.manifest import Manifest
from gdfm.data_contracts.support.names import listed
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.validation import profiles
from gdfm.pipelines.validation.caution import MOST_ROWS, Caution
from gdfm.pipelines.validation.conversions import conversion_warnings
from gdfm.pipelines.validation.gaps import gap_warnings
from gdfm.pipelines.validation.leaks import LEAKING_SHARE
from gdfm.pipelines.validation.money import money_warnings
from gdfm.pipelines.validation.scope import Scope

_DRIFT = 0.25
_RATE_RATIO, _RATE_ERRORS = 1.5, 4
_CROWDED = 0.2
_LEAK_AUC = 0.98


def find_warnings(engine: Engine, scope: Scope) -> list[Caution]:
    manifest, sample = scope.manifest, profiles.read_sample(scope)
    features = list(profiles.profile_features(sample, manifest.spec.features))
    found = [
        *scope.cautions,
        _leaks(features),
        *gap_warnings(engine, scope, sample),
        *conversion_warnings(scope, sample),
        *money_warnings(scope),
        _empty_files(manifest),
        _feature_drift(features),
        _rate_drift(sample, manifest),
        _crowded_bins(sample, manifest),
        _too_short(manifest),
    ]
    return [warning for warning in found if warning]


def _listed(rows: list[dict[str, Any]]) -> str:
    return listed(list(dict.fromkeys(row["feature"] for row in rows)))


def _leaks(features: list[profiles.Profile]) -> Caution | None:
    """Warn of a feature with an AUC of 0.98 on held-out clicks, or with telling bins.

    Those hold a tenth of the conversions, and miss one a tenth as often as clicks do overall.
    """
    rows = [
        {
            "feature": profile.feature.source,
            "AUC on its own": f"{profile.auc:.3f}",
            "conversions in bins that nearly always convert": f"{profile.certain_share:.0%}",
        }
        for profile in features
        if profile.auc >= _LEAK_AUC or profile.certain_share >= LEAKING_SHARE
    ]
    summary = f"The label is given away by {_listed(rows)}."
    advice = (
        "A column that is filled in or changed after the click makes a model look perfect and fail "
        "in use. Unless it is really known at click time, remove it from the spec's features."
    )
    return Caution("label_leak", summary, advice, rows) if rows else None


def _empty_files(manifest: Manifest) -> Caution | None:
    empty = [its for its in manifest.inputs if not its.lines and its.continues is None]
    rows = [{"file": source.source} for source in empty]
    summary, advice = f"{len(rows):,} input file(s) are empty.", "An export may have failed."
    return Caution("empty_files", summary, advice, rows[:MOST_ROWS]) if rows else None


def _feature_drift(features: list[profiles.Profile]) -> Caution | None:
    """Warn if a quarter of a feature's clicks moved to other bins since pretraining."""
    rows = [
        {
            "feature": profile.feature.source,
            "clicks that moved to other bins": f"{profile.drift:.0%}",
        }
        for profile in sorted(features, key=lambda profile: -profile.drift)
        if profile.drift >= _DRIFT and not (profile.feature.table or profile.feature.is_derived)
    ]
    summary = f"Between pretraining and the stream, {_listed(rows)} drifted."
    advice = (
        "New campaigns drift by nature, and the stream learns them. A column that changed its "
        "unit or its ids needs repair."
    )
    return Caution("feature_drift", summary, advice, rows) if rows else None


def _rate_drift(sample: pl.DataFrame, manifest: Manifest) -> Caution | None:
    """Warn if the rates of pretraining and stream differ by half, and by 4 standard errors."""
    early, late, errors = profiles.rate_change(sample)
    if errors < _RATE_ERRORS or max(early, late) < _RATE_RATIO * min(early, late):
        return None
    return Caution(
        "rate_drift",
        f"The conversion rate is {early:.2%} in pretraining and {late:.2%} in the stream.",
        "Check that conversions are logged in the same way throughout.",
        profiles.rates_over_time(sample, manifest.spec.time_zone),
    )


def _crowded_bins(sample: pl.DataFrame, manifest: Manifest) -> Caution | None:
    """Warn if 20% of the clicks share their bin with a more frequent id."""
    rows = []
    for feature in manifest.spec.features:
        if feature.is_hashed and feature.kind != "list" and feature.source in manifest.spec.ids:
            ids, used, displaced = profiles.crowding(sample, feature.name, feature.source)
            if displaced >= _CROWDED:
                rows.append(
                    {
                        "feature": feature.source,
                        "ids": ids,
                        "bins": feature.bins,
                        "bins in use": used,
                        "clicks in a bin of a more frequent id": f"{displaced:.0%}",
                    }
                )
    summary = f"Many ids of {_listed(rows)} share a bin."
    advice = (
        "The model cannot tell them apart. Give them more bins in the spec. "
        "If few bins are in use, the ids follow a pattern: choose a prime number of bins."
    )
    return Caution("crowded_bins", summary, advice, rows) if rows else None


def _too_short(manifest: Manifest) -> Caution | None:
    if cause := why_untrainable(manifest, needs_final_labels=False):
        return Caution(
            "too_short", "The log is too short to train on.", cause[0].upper() + cause[1:]
        )
    cause = why_unscored(manifest)
    summary = "The log is too short to judge a model by, though the default one trains on it."
    return Caution("too_short", summary, cause) if cause else None
