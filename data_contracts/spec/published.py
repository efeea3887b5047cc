"""Applies a spec's `published` section, which names a benchmark log's rules and fixed layout."""

from dataclasses import replace

from gdfm.data_contracts.spec.fields import PublishedFields
from gdfm.data_contracts.spec.model import HISTORY_SLOTS, ColumnKind, Feature, RawColumn, Spec
from gdfm.data_contracts.spec.values import FieldError

_HISTORY_ACTIONS = 4
_STRICTER_KINDS: dict[ColumnKind, ColumnKind] = {"number": "integer", "integer": "id"}


def as_published(spec: Spec, fields: PublishedFields) -> Spec:
    if not spec.header or spec.starts_with_log:
        raise FieldError("published.rules", "need the fields header and start.")
    if not spec.fits_format_1:
        problem = (
            "a benchmark log keeps the paper's columns and kinds of feature. Remove this field to "
            "read it like any other log."
        )
        raise FieldError("published", problem)
    is_event_log = spec.shape == "events"

    def stricter(column: RawColumn) -> RawColumn:
        return replace(
            column,
            kind=_STRICTER_KINDS.get(column.kind, column.kind),
            optional=column.optional and not is_event_log,
            header=fields.header_patterns.get(column.source) or None,
        )

    by_source = {column.source: stricter(column) for column in spec.raw_columns}
    spec = replace(
        spec,
        raw_columns=[by_source[source] for source in spec.header if source in by_source],
        click_key=[],
        valid_until_s=fields.valid_until,
        **fields.model_dump(exclude={"valid_until", "header_patterns"}),
    )
    return _with_history(spec) if is_event_log else spec


def _with_history(spec: Spec) -> Spec:
    """The features are the user, item and category, then the user's previous clicks."""
    features = [replace(f, name=f.name.replace("_id_bin", "_bin")) for f in spec.features]
    shared = {feature.name.removesuffix("_bin"): feature for feature in features[1:]}
    for slot in range(1, HISTORY_SLOTS + 1):
        features += [
            Feature(f"history_{what}_{slot}", f"past_{what}_{slot}", "id", like.bins, like.name)
            for what, like in shared.items()
        ]
        name, source = f"history_action_{slot}", f"past_action_{slot}"
        features.append(Feature(name, source, "code", _HISTORY_ACTIONS, "action"))
    return replace(spec, features=features, tie_break=spec.ids, events_of=spec.ids[0])
