"""What the guessing of every shape has in common."""

from dataclasses import dataclass

import polars as pl

from gdfm.pipelines.draft_spec import names
from gdfm.pipelines.draft_spec.draft import Draft
from gdfm.pipelines.draft_spec.names import named
from gdfm.pipelines.draft_spec.sample import Sample


@dataclass(frozen=True)
class Roles:
    files: list[Sample]
    """Those with the clicks come first."""
    keys: list[list[str]]
    """In each, the columns that bring a click and its actions together."""
    has_stages: bool = False
    """A deal is won or lost, and may have an amount either way."""
    is_edited: bool = False
    """A click's row is edited afterwards, as a lead's is."""


def set_shape(shape: str, why: str, log: Sample, draft: Draft) -> None:
    draft.set("shape", shape, f"Guessed: {why}.")
    if not log.table.has_header:
        note = "The file has no header row. Rename these here and below."
        draft.set("header", log.table.names, note)


def other_ids(log: Sample, draft: Draft) -> list[pl.Series]:
    """Return the ids of orders and of users, which few rows should share."""
    found = [
        log.find(draft.values.get("conversion_id")),
        named(log.names, *names.USER, unless=names.NOT_AN_ID),
    ]
    return [log.clean(name, "key") for name in found if name and not names.is_quantity(name)]
