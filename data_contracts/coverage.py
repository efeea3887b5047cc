"""Whether a dataset is long enough to train on."""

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


def why_too_short(manifest: Manifest, *, needs_scores: bool = True) -> str | None:
    """What is missing, and the remedy. A run that will be resumed can get its scores later.

    So can one whose log is long enough, and only lacks the conversions that lag.
    """
    spec = manifest.spec

    def age(time_s: int) -> str:
        return format_duration(time_s - spec.valid_from_s)

    first_s, last_s = manifest.parts[0].first_time_s, manifest.parts[-1].last_time_s
    start_s = _earliest_scoring_s(manifest)
    last_mature_s = manifest.end_s - spec.label_window_s
    closing_s = spec.stream_start_s + spec.label_window_s
    are_labels_closed = manifest.complete_until >= closing_s - 1
    if first_s >= spec.stream_start_s:
        cause = f"pretraining takes the first {age(spec.stream_start_s)}, which hold no click"
    elif not needs_scores or (manifest.end_s >= closing_s and not are_labels_closed):
        if are_labels_closed:
            return None
        cause = (
            f"the pretraining labels close {age(closing_s)} into the log, and conversions are "
            f"known only up to {age(manifest.complete_until)}"
        )
    elif last_s < start_s:
        cause = f"under {manifest.protocol}, scoring starts {age(start_s)} into the log"
    elif not any(
        part.last_time_s >= start_s and max(part.first_time_s, start_s) <= last_mature_s
        for part in manifest.parts
    ):
        cause = (
            f"a click is scored once it has been watched for {format_duration(spec.label_window_s)}"
            f", scoring starts {age(start_s)} into the log, and outcomes are known only up to "
            f"{age(manifest.complete_until)}"
        )
    else:
        return None
    remedy = "Prepare more of the log, or up to a later time."
    if needs_scores and manifest.protocol == "strict" and not spec.is_fully_observed:
        remedy = (
            f"Training needs more than {age(start_s + spec.label_window_s)} of log: the "
            "pretraining and two label windows. Add more, or shorten those in the spec."
        )
    return f"{cause}. Its clicks run from {age(first_s)} to {age(last_s)}.\n{remedy}"
