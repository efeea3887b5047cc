"""Works out from a spec's fields what is kept of a click, and its features."""

from dataclasses import replace

from gdfm.data_contracts.spec.derived import derived_features, history_inputs
from gdfm.data_contracts.spec.fields import FeatureFields, SpecFields
from gdfm.data_contracts.spec.model import (
    ORDER_LINE,
    UPDATED_TIME,
    USER_ALIAS,
    ColumnKind,
    Feature,
    FeatureKind,
    RawColumn,
)
from gdfm.data_contracts.spec.money import names_for_money
from gdfm.data_contracts.spec.naming import is_reserved
from gdfm.data_contracts.spec.values import FieldError
from gdfm.data_contracts.support.names import plain_name

_KINDS: dict[str, tuple[ColumnKind, FeatureKind]] = {
    "number": ("number", "number"),
    "category": ("category", "category"),
    "list": ("list", "list"),
    "id": ("integer", "id"),
    "text": ("text", "text"),
    "hash": ("hash", "id"),
}
_NUMBER_BINS, _ID_BINS, _LIST_SLOTS = 32, 10_007, 8


class ClickColumns:
    """What is known of a click when it happens."""

    def __init__(self, fields: SpecFields, actions: list[str], afterwards: list[str]) -> None:
        """`afterwards` names the columns that say what became of the click."""
        self._fields, self._actions = fields, actions
        self._afterwards = set(map(plain_name, afterwards))
        self.kept: dict[str, RawColumn] = {}
        """By stored name."""
        self.features: list[Feature] = []
        for source, feature in fields.features.items():
            self._add_feature(source, feature)
        for source in fields.segments:
            name = self._stored_name(source, [*fields.features])
            if plain_name(name) not in map(plain_name, self.kept):
                self.kept[name] = _optional(name, "text", source)

    def add_key(self, field: str, source: str) -> RawColumn:
        """A column by which an action finds its click."""
        column = self._find(field, source, "key")
        kind = "key" if column.kind in ("text", "category") else column.kind
        meaning = f"The {field.replace('_', ' ')}"
        may_be_blank = "" in self._fields.blank_ids
        self.kept[column.name] = replace(column, kind=kind, optional=may_be_blank, meaning=meaning)
        return self.kept[column.name]

    def add_alias(self, source: str, user: RawColumn) -> list[RawColumn]:
        """Return the user's column and the alias's. A row may have either alone.

        A click keeps its alias only as a feature, a segment or a key of history.
        """
        if plain_name(source) == plain_name(user.source):
            raise FieldError("user_alias", "is the user's column too. Name one with a second id.")
        self.kept[user.name] = replace(self.kept[user.name], optional=True)
        if not any(plain_name(c.source) == plain_name(source) for c in self.kept.values()):
            alias = RawColumn(USER_ALIAS, "key", "The user alias", True, source=source)
            return [self.kept[user.name], alias]
        alias = replace(self.add_key("user_alias", source), optional=True)
        self.kept[alias.name] = alias
        return [self.kept[user.name], alias]

    def add_derived(self) -> list[str]:
        """Adds the features of time and history, and returns the history's keys."""
        keys = []
        for source in self._fields.history:
            self._check_is_known_in_time("history", source)
            column = self._find("history", source, "category")
            keys.append(self.kept.setdefault(column.name, column).name)
        keys = list(dict.fromkeys(keys))
        history = history_inputs(keys, self._actions)
        for feature in derived_features(self._fields.time_features, history):
            field = "time_features" if feature.kind == "clock" else "history"
            self._check_is_free(field, feature.source, feature.name)
            self.features.append(feature)
        return keys

    def _add_feature(self, source: str, given: FeatureFields) -> None:
        field, (column_kind, kind) = f"features.{source}", _KINDS[given.kind]
        self._check_is_known_in_time(field, source)
        name = self._stored_name(source, [*self._fields.features])
        if name.lower() in map(str.lower, self.kept) or not name:
            raise FieldError(field, "is given twice, or has no name.")
        if given.slots and kind != "list":
            raise FieldError(f"{field}.slots", "is only for the kind list.")
        bins = given.bins or (_NUMBER_BINS if kind == "number" else _ID_BINS)
        features = [Feature(f"{name}_bin", name, kind, bins)]
        if kind == "list":
            slots = range(1, (given.slots or _LIST_SLOTS) + 1)
            features = [Feature(f"{name}_bin_{n}", name, kind, bins, f"{name}_bin") for n in slots]
            self._check_is_free(field, *(feature.name for feature in features))
        self.kept[name] = _optional(name, column_kind, source)
        self.features += features

    def _find(self, field: str, source: str, kind: ColumnKind) -> RawColumn:
        """The kept column of this source, or else a new one of this kind."""
        for column in self.kept.values():
            if plain_name(column.source) == plain_name(source):
                if column.kind in ("number", "list"):
                    problem = f"{source!r} matches rows, so its kind must be id, text or category."
                    raise FieldError(field, problem)
                return column
        name = self._stored_name(source, [column.source for column in self.kept.values()])
        return _optional(name, kind, source)

    def _stored_name(self, source: str, features: list[str]) -> str:
        """The column's own name, unless the dataset has another use for that."""
        name, bins = source.strip(), [f"{feature.strip()}_bin".lower() for feature in features]
        bins += [feature.name.lower() for feature in self.features if feature.kind == "list"]
        taken = {*bins, *names_for_money(self._fields)}
        given = {ORDER_LINE: self._fields.conversion_line, UPDATED_TIME: self._fields.updated_time}
        given[USER_ALIAS] = getattr(self._fields, "user_alias", None)
        given["_is_deleted"] = self._fields.deleted
        taken |= {ours for ours, is_given in given.items() if is_given}
        while is_reserved(name, self._actions) or name.lower() in taken:
            name = f"raw_{name}"
        return name

    def _check_is_known_in_time(self, field: str, source: str) -> None:
        if plain_name(source) in self._afterwards:
            raise FieldError(field, "tells what became of the click, so it cannot be a feature.")

    def _check_is_free(self, field: str, *names: str) -> None:
        taken = {name.lower() for name in (*self.kept, *(f.name for f in self.features))}
        for name in names:
            if name.lower() in taken:
                problem = f"needs the name {name!r}. Rename the log's own under `columns`."
                raise FieldError(field, problem)


def _optional(name: str, kind: ColumnKind, source: str) -> RawColumn:
    return RawColumn(name, kind, f"The log's {source}", True, source=source)
