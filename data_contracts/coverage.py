"""Whether a dataset is long enough to train on, and to judge a model by."""

from gdfm.data_contracts.manifest import Manifest
from gdfm.data_contracts.support.times import format_duration
from gdfm.data_contracts.watermarks import Watermarks


def scoring_start_s(manifest: Manifest) -> int:
    """Under `strict`, scoring waits until the labels that pretraining used are known."""
    closing_s = _earliest_scoring_s(manifest)
    return int(Watermarks(manifest.loads).reached_at(closing_s - 1)) + 1


def _earliest_scoring_s(manifest: Manifest) -> int:
    spec = manifest.spec
    return spec.stream_start_s + (spec.label_window_s if manifest.protocol == "strict" else 0)


def is_pretraining_open(manifest: Manifest) -> bool:
    """Whether some pretraining clicks have no final label yet."""
    spec = manifest.spec
    return manifest.complete_until < spec.stream_start_s + spec.label_window_s - 1


def longest_watched_s(manifest: Manifest) -> int:
    """Return the age that the first quarter of the pretraining clicks have reached, up to W."""
    spec, first_s = manifest.spec, manifest.parts[0].first_time_s
    watched_s = manifest.complete_until - first_s - (spec.stream_start_s - first_s) // 4
    return max(1, min(watched_s, spec.label_window_s))


def why_untrainable(manifest: Manifest, *, needs_final_labels: bool) -> str | None:
    """Say what pretraining lacks, and the remedy."""
    spec, start_s = manifest.spec, manifest.spec.stream_start_s
    length, known = (_age(manifest, time_s) for time_s in (start_s, manifest.complete_until))
    if manifest.parts[0].first_time_s >= start_s:
        return (
            f"pretraining takes the first {length}, which hold no click.\n"
            "Lengthen `pretraining` in the spec, or give a later `start`."
        )
    if manifest.complete_until < start_s - 1:
        return (
            f"pretraining takes the first {length}, and conversions are known only up to {known}.\n"
            "Add more of the log, or shorten `pretraining` in the spec."
        )
    if needs_final_labels and is_pretraining_open(manifest):
        closing_s = start_s + spec.label_window_s
        return (
            f"it pretrains on final labels, which close {_age(manifest, closing_s)} into the log, "
            f"and conversions are known only up to {known}.\nAdd more of the log, or train "
            "`sequential` under the preset `adaptive`, which needs none."
        )
    return None


def why_unscored(manifest: Manifest) -> str | None:
    """Say why no click can be judged by its final label yet, and when the first can."""
    spec, start_s = manifest.spec, _earliest_scoring_s(manifest)
    last_mature_s = manifest.complete_until - spec.label_window_s
    if any(
        part.last_time_s >= start_s and max(part.first_time_s, start_s) <= last_mature_s
        for part in manifest.parts
    ):
        return None
    window, last_s = format_duration(spec.label_window_s), manifest.parts[-1].last_time_s
    cause = (
        f"Scoring starts {_age(manifest, start_s)} into the log, and a label is final after "
        f"{window}. The clicks run up to {_age(manifest, last_s)}, and the conversions up to "
        f"{_age(manifest, manifest.complete_until)}. The first metrics need more than "
        f"{_age(manifest, start_s + spec.label_window_s)} of log."
    )
    if (watched_s := longest_watched_s(manifest)) < spec.label_window_s:
        cause += (
            f" Few clicks are older than {format_duration(watched_s)}, so p assumes how many "
            "conversions come after that. Where many do, it can be off by a factor of two."
        )
    return cause


def _age(manifest: Manifest, time_s: int) -> str:
    return format_duration(max(0, time_s - manifest.spec.valid_from_s))
