"""Warnings about whatever bends the count of conversions."""

import polars as pl

from gdfm.data_contracts.checks import FEW_CONVERSIONS
from gdfm.data_contracts.support.times import HOUR_S
from gdfm.pipelines.ingest.placeholders import is_placeholder
from gdfm.pipelines.ingest.table import printable
from gdfm.pipelines.validation.caution import EXAMPLES, Caution
from gdfm.pipelines.validation.examples import bad_rows, orders_that, rows_counted_as
from gdfm.pipelines.validation.scope import Scope

_FATE = pl.col("fate")
_UNMATCHED = 0.2
_SHARED = 0.1
_NEARLY_ALL, _ENOUGH_CLICKS = 0.95, 50
_EARLY = 0.01
_FARTHEST_ZONE_H = 14
_FEWEST_AFTER_A_GAP, _STRAYS = 20, 0.01
_FEWEST_OF_ONE_USER, _SHARE_OF_ONE_USER, _TIMES_THE_NEXT = 50, 0.01, 10


def conversion_warnings(scope: Scope, sample: pl.DataFrame) -> list[Caution | None]:
    return [
        _in_bad_rows(scope),
        _before_their_clicks(scope),
        _shifted_later(scope, sample),
        _unmatched(scope),
        _without_ids(scope),
        _shared_user(scope, sample),
        _coarse_times(scope),
        _flags_without_times(scope),
        _times_without_flags(scope),
        _times_flagged_no(scope),
        _shared_ids(scope),
        _no_conversions(scope),
        _only_conversions(scope),
    ]


def _in_bad_rows(scope: Scope) -> Caution | None:
    if not (lost := scope.added("quarantined_conversions")):
        return None
    return Caution(
        "quarantined_conversions",
        f"{lost:,} of {lost + scope.added('read_conversions'):,} conversions are in bad rows, "
        "and are lost.",
        "The rate is too low by that share. The view `quarantine` has each row and its fault.",
        bad_rows(scope),
    )


def _before_their_clicks(scope: Scope) -> Caution | None:
    early, read = scope.added("conversions_before_click"), scope.added("read_conversions")
    if early <= max(FEW_CONVERSIONS, _EARLY * read):
        return None
    return Caution(
        "conversions_before_click",
        f"{early:,} of {read:,} conversions are earlier than their click, and are lost. "
        "Are both times in one zone?",
        "Name a file's zone in a title above its header, or shift its times under `columns`. "
        "If they are dates that show as midnight, cast them there, as in `sold_at::date`.",
        orders_that(scope, _FATE == "before_click", "conversions_before_click"),
    )


def _shifted_later(scope: Scope, sample: pl.DataFrame) -> Caution | None:
    """Warn if hardly any conversion comes in the first 1 to 14 hours, and many just after.

    Delays are most dense near 0, so whole hours without any are a clock's doing.
    """
    if scope.manifest.spec.rules or scope.manifest.summary.get("coarse_actions"):
        return None
    delays_s = (sample["conversion_logged_time_s"] - sample["click_time_s"]).drop_nulls().sort()
    if delays_s.is_empty():
        return None
    least_s = delays_s[int(_STRAYS * len(delays_s))]
    hours, soon_after = least_s // HOUR_S, delays_s.filter(delays_s < 2 * least_s).n_unique()
    if not 1 <= hours <= _FARTHEST_ZONE_H or soon_after < _FEWEST_AFTER_A_GAP:
        return None
    return Caution(
        "shifted_conversions",
        f"Hardly any conversion comes within {hours} hour(s) of its click, and many just after. "
        "Are both times in one zone?",
        "If not, shift one under the spec's `columns`, as in "
        f"`sold_at: sold_at - interval {hours} hour`.",
        orders_that(
            scope, (pl.col("logged_time_s") - pl.col("filed_s")).is_between(1, 2 * least_s)
        ),
    )


def _without_ids(scope: Scope) -> Caution | None:
    if not (lost := scope.added("conversions_without_id")):
        return None
    return Caution(
        "conversions_without_id",
        f"{lost:,} conversions have no id but a placeholder, so they are given to no click.",
        "Clicks with a placeholder are kept, and never convert. To leave them out, use `where`.",
        orders_that(scope, _FATE == "no_id", "conversions_without_id"),
    )


def _shared_user(scope: Scope, sample: pl.DataFrame) -> Caution | None:
    """Warn of a user with 1% of the clicks, at least 50, and ten times the fifth busiest's."""
    spec = scope.manifest.spec
    if spec.shape != "events" or spec.rules:
        return None
    users = sample[spec.click_key[0]].alias("user")
    counts = users.filter(~is_placeholder(users, spec)).value_counts(sort=True, name="clicks")
    if len(counts) < _FEWEST_OF_ONE_USER:
        return None
    (user, clicks), usual = counts.row(0), counts["clicks"][4]
    if clicks < max(_FEWEST_OF_ONE_USER, _SHARE_OF_ONE_USER * len(users), _TIMES_THE_NEXT * usual):
        return None
    return Caution(
        "shared_user_id",
        f"The user {printable(str(user)[:80])!r} has {clicks / len(users):.0%} of all clicks, "
        "far more than others. If it stands for no id, list it in the spec's `blank_ids`.",
        "Otherwise its conversions go to strangers' clicks. A robot can be left out with `where`.",
        counts.head(EXAMPLES).rename({"clicks": "sampled clicks"}).to_dicts(),
    )


def _coarse_times(scope: Scope) -> Caution | None:
    if not (coarse := scope.added("coarse_actions")):
        return None
    return Caution(
        "coarse_times",
        f"{coarse:,} conversions or other actions have only a date or an hour. Each counts as "
        "known at the end of its day or hour.",
        "It counts if any of that time is within the label window. Its delay runs to the end of "
        "that time, or of the window.",
        orders_that(scope, pl.col("earliest_time_s").is_not_null()),
    )


def _unmatched(scope: Scope) -> Caution | None:
    lost = scope.manifest.summary.get("unmatched_conversions", 0)
    conversions = lost + scope.manifest.summary["logged_conversions"]
    if lost <= _UNMATCHED * conversions:
        return None
    return Caution(
        "unmatched_conversions",
        f"{lost:,} of {conversions:,} conversions have no click before them.",
        "Check that clicks and conversions spell their ids alike and share a time zone. "
        "Conversions of clicks from before the log began also count here.",
        orders_that(scope, _FATE.is_in(["no_click", "before_click"]), "unmatched_conversions"),
    )


def _flags_without_times(scope: Scope) -> Caution | None:
    if not (lost := scope.manifest.summary.get("conversions_without_time", 0)):
        return None
    return Caution(
        "conversions_without_time",
        f"{lost:,} row(s) are marked as converted, but have no conversion time or delay.",
        "Unless another row of the same click has the time, each counts as a click that did not "
        "convert, so the rate is too low. If the times can be had, fill them in.",
        rows_counted_as(scope, "conversions_without_time"),
    )


def _times_without_flags(scope: Scope) -> Caution | None:
    if not (unmarked := scope.manifest.summary.get("conversions_without_flag", 0)):
        return None
    return Caution(
        "conversions_without_flag",
        f"{unmarked:,} row(s) have a conversion time or delay, but are not marked as converted.",
        "They count as conversions. If a value such as 0 stands for none, list it in blank_times.",
        rows_counted_as(scope, "conversions_without_flag"),
    )


def _times_flagged_no(scope: Scope) -> Caution | None:
    summary = scope.manifest.summary
    denied = summary.get("times_flagged_no", 0)
    # Where most clicks without a conversion have a time, it is the end of their wait.
    if not 0 < 2 * denied < summary["clicks"] - summary["conversions"]:
        return None
    return Caution(
        "times_flagged_no",
        f"{denied:,} row(s) have a conversion time or delay, but are marked as not converted.",
        "They do not count as conversions. If they should, take `converted` out of the spec.",
    )


def _shared_ids(scope: Scope) -> Caution | None:
    lost = scope.manifest.summary.get("reclaimed_conversions", 0)
    if lost <= _SHARED * (lost + scope.manifest.summary["logged_conversions"]):
        return None
    return Caution(
        "shared_conversion_ids",
        f"{lost:,} conversions are dropped, since another click's has the same id.",
        "That is right if one conversion is reported for several clicks. If the id is a "
        "placeholder such as 0, blank it, or remove conversion_id from the spec.",
        orders_that(scope, pl.col("other_clicks") > 0, "reclaimed_conversions"),
    )


def _no_conversions(scope: Scope) -> Caution | None:
    if scope.manifest.summary["conversions"]:
        return None
    return Caution(
        "no_conversions",
        "No click converts within the label window.",
        "Check the spec's conversion column or behaviour, and its label_window.",
        orders_that(scope, _FATE == "late", "late_orders"),
    )


def _only_conversions(scope: Scope) -> Caution | None:
    """Warn if 95% of the clicks convert."""
    clicks, converted = (scope.manifest.summary[name] for name in ("clicks", "logged_conversions"))
    if clicks < _ENOUGH_CLICKS or converted < _NEARLY_ALL * clicks:
        return None
    return Caution(
        "only_conversions",
        f"{converted:,} of {clicks:,} clicks convert.",
        "The log may hold only the sales, or the spec may name a time that every click has. If a "
        "value such as 0 stands for no conversion, list it in blank_times.",
        orders_that(scope, _FATE == "counted"),
    )
