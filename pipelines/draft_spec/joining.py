"""Guesses the columns by which conversion files refer to click files."""

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import listed, plain_name
from gdfm.pipelines.draft_spec import names
from gdfm.pipelines.draft_spec.keys import placeholders
from gdfm.pipelines.draft_spec.names import named
from gdfm.pipelines.draft_spec.sample import Sample
from gdfm.pipelines.ingest.table import matches


def join_columns(clicks: Sample, conversions: Sample, times: list[str]) -> tuple[str, str]:
    """A column that is unique among clicks, and one of the conversions' with its name or values."""

    def score(name: str, other: str) -> float:
        found = conversions.filled(other).is_in(clicks.filled(name).implode()).sum()
        share = float(found) / len(conversions.cells)
        # Two tables' own row numbers overlap too, and so do any small whole numbers.
        if plain_name(other) == "id" or not named([other], "id$|key|ref|click|token"):
            return share / 2 if plain_name(name) != plain_name(other) else share / 2 + 0.01
        return share + (plain_name(name) == plain_name(other)) + ("click" in plain_name(other))

    unique = [name for name in clicks.names if name not in times and _is_unique(clicks, name)]
    others = [
        n for n in conversions.names[:100] if n not in times and not named([n], names.CONVERSION_ID)
    ]
    scores = {(name, other): score(name, other) for name in unique[:20] for other in others}
    best = max(scores, key=scores.__getitem__, default=None)
    if best is None or scores[best] < 0.05:
        shared = [name for name in clicks.names if name not in times and matches(name, others)]
        remedy = "Pass the files of one log."
        if shared:
            remedy = (
                f"Both have {listed(shared)}, but none of those tells clicks apart. If several do "
                "together, join them under the spec's `columns`, and give that as its click_id."
            )
        raise GdfmError(
            f"{clicks.table.path} and {conversions.table.path} have different columns, and share "
            f"no click id to join them by. {remedy}"
        )
    return best


def _is_unique(clicks: Sample, name: str) -> bool:
    """But for a placeholder, and for the blanks of clicks that no ad brought."""
    ids = clicks.filled(name)
    ids = ids.filter(~ids.is_in(placeholders(ids, are_people=True)))
    return ids.n_unique() > 0.9 * len(ids) and 10 * len(ids) > len(clicks.cells)
