"""The `published` section: what sets the two benchmark logs apart from a user's own."""

from dataclasses import replace

from gdfm.data_contracts.spec.fields import Fields
from gdfm.data_contracts.spec.model import DATASETS, ColumnKind, Feature, RawColumn, Spec
from gdfm.data_contracts.support.times import END_OF_TIME_S

_HISTORY = 5
_HISTORY_ACTIONS = 4


def as_published(spec: Spec, fields: Fields) -> Spec:
    """Its columns are read by position and spelled strictly, and its own SQL makes the clicks."""
    texts = ["title", "download", "published_file", "archive_member", "separator"]
    fields.allow(["rules", *texts, "valid_until", "header_patterns", "parameters"])
    if not spec.header or spec.starts_with_log:
        raise fields.error("rules", "need the fields header and start.")
    patterns, parameters = fields.section("header_patterns"), fields.section("parameters")
    is_event_log = spec.shape == "events"

    def strictly(column: RawColumn) -> RawColumn:
        kinds: dict[ColumnKind, ColumnKind] = {"number": "integer", "integer": "id"}
        return replace(
            column,
            kind=kinds.get(column.kind, column.kind),
            optional=column.optional and not is_event_log,
            header=patterns.text(column.source, "") or None,
        )

    by_source = {column.source: strictly(column) for column in spec.raw_columns}
    spec = replace(
        spec,
        rules=fields.choice("rules", DATASETS),
        valid_until_s=fields.whole_number("valid_until", END_OF_TIME_S, 1, END_OF_TIME_S),
        raw_columns=[by_source[source] for source in spec.header if source in by_source],
        click_key=[],
        parameters={key: parameters.whole_number(key, 0, 0, 10**9) for key in parameters.names()},
        **{key: fields.text(key) for key in texts},  # type: ignore[arg-type]
    )
    return _with_history(spec) if is_event_log else spec


def _with_history(spec: Spec) -> Spec:
    """Taobao's features: the user, item and category, then the user's previous clicks."""
    features = [replace(f, name=f.name.replace("_id_bin", "_bin")) for f in spec.features]
    shared = {feature.name.removesuffix("_bin"): feature for feature in features[1:]}
    for slot in range(1, _HISTORY + 1):
        features += [
            Feature(f"history_{what}_{slot}", f"past_{what}_{slot}", "id", like.bins, like.name)
            for what, like in shared.items()
        ]
        name, source = f"history_action_{slot}", f"past_action_{slot}"
        features.append(Feature(name, source, "code", _HISTORY_ACTIONS, "action"))
    return replace(spec, features=features, tie_break=spec.ids, events_of=spec.ids[0])
