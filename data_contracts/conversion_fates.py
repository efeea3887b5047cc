"""What can become of a row with a conversion, and of its amount. Every row has one fate."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Fate:
    count: str
    """The name of its count in the manifest's summary."""
    brief: str
    meaning: str
    is_stored: bool = True
    """Whether its rows are among the stored reports."""


CONVERSION_FATES = {
    "counted": Fate("orders", "counted", "Counted, within the label window"),
    "lines": Fate("further_lines", "", "Further lines of an order, whose amounts are with it"),
    "restated": Fate(
        "repeated_conversions", "repeated or restated", "Repeats, and earlier versions"
    ),
    "withdrawn": Fate("withdrawn_orders", "withdrawn", "Withdrawn"),
    "late": Fate("late_orders", "late", "Later than the label window"),
    "unmatched": Fate("unmatched_conversions", "with no click", "With no click to belong to"),
    "no_id": Fate("conversions_without_id", "with no id", "With a placeholder for an id"),
    "left_out": Fate("left_out_orders", "left out", "Left out by where, or with their click"),
    "held_back": Fate("held_conversions", "not yet due", "Not yet due"),
    "no_time": Fate(
        "conversions_without_time", "with no time", "Marked as converted, with no time", False
    ),
    "forgotten": Fate(
        "forgotten_conversions", "forgotten", "Sent again or late, with a forgotten id", False
    ),
    "quarantined": Fate("quarantined_conversions", "in bad rows", "In bad rows", False),
}
"""By their names in the manifest's `money`."""
