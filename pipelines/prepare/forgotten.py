"""The ids that a dataset must not store, which it knows only by their salted hashes."""

import hashlib
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from gdfm.data_contracts.manifest import Manifest
from gdfm.data_contracts.spec.model import RawColumn, Spec
from gdfm.data_contracts.store import NewVersion, Version
from gdfm.pipelines.ingest.categories import canonical, elements

CONVERSION_ID = "conversion_id"

_SCHEMA = pl.Schema({"column": pl.String(), "hash": pl.Binary()})
# An id may hold spaces, colons or dots, so a text is cut up in several ways.
_PIECES = (r'[^,;|\t"]+', r"""[^,;|\s"'{}\[\]()=&?/\\]+""", r"[\w.@+-]+", r"[\w-]+")


@dataclass(frozen=True)
class Forgotten:
    salt: str = ""
    hashes: Mapping[str, frozenset[bytes]] = field(default_factory=dict)
    """By column."""
    plain: Sequence[str] = ()
    """Those of a request, while it is being carried out."""

    def __bool__(self) -> bool:
        return bool(self.hashes)

    @classmethod
    def of(cls, version: Version) -> "Forgotten":
        paths = map(version.checked_path, version.manifest.forgotten_files)
        rows = pl.concat([_SCHEMA.to_frame(), *(pl.read_parquet(p, glob=False) for p in paths)])
        by_column = rows.group_by("column").agg("hash").iter_rows()
        return cls(version.manifest.salt, {name: frozenset(its) for name, its in by_column})

    def plus(self, column: str, ids: pl.Series) -> "Forgotten":
        salted, texts = replace(self, salt=self.salt or secrets.token_hex(16)), _spelled(ids)
        hashes = self.hashes.get(column, frozenset()) | frozenset(map(salted._hash, texts))
        return replace(salted, hashes={**self.hashes, column: hashes}, plain=texts.to_list())

    def stored_in(self, version: NewVersion, manifest: Manifest) -> Manifest:
        if not self:
            return manifest
        name = version.table_file("forgotten")
        rows = [(column, one) for column, its in sorted(self.hashes.items()) for one in sorted(its)]
        pl.DataFrame(rows, _SCHEMA, orient="row").write_parquet(version.path_to_write(name))
        columns = sorted(self.hashes)
        return replace(manifest, forgotten_files=[name], forgotten_columns=columns, salt=self.salt)

    def among(self, column: str, values: pl.Series, *, are_lists: bool = False) -> pl.Series:
        """For each value, whether it is forgotten. A list is if any of its elements is."""
        if are_lists:
            lists = elements(values)
            found = self._those_of(lists.explode(empty_as_null=True), self.hashes[column])
            return lists.list.eval(pl.element().is_in(found)).list.any().fill_null(False)
        texts = _spelled(values)
        return texts.is_in(self._those_of(texts, self.hashes[column])).fill_null(False)

    def named_in(self, texts: pl.Series) -> pl.Series:
        """For each text, such as a bad row, whether it names a forgotten id of any column."""
        hashes = frozenset().union(*self.hashes.values())
        is_named = pl.repeat(False, len(texts), eager=True)
        if self.plain:
            is_named = texts.str.contains_any(list(self.plain)).fill_null(False)
        for pattern in _PIECES:
            pieces = texts.str.extract_all(pattern).to_frame("piece").with_row_index()
            pieces = pieces.explode("piece", empty_as_null=True)
            words = canonical(pieces["piece"].str.strip_chars())
            rows = pieces["index"].filter(words.is_in(self._those_of(words, hashes)))
            is_named = is_named.scatter(rows.unique(), True)
        return is_named

    def is_named_in(self, text: str) -> bool:
        return bool(self.named_in(pl.Series([text]))[0])

    def out_of(self, spec: Spec, bins: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        """A vocabulary gets a blank in their place, so that no other value's bin moves."""
        rules = dict(bins)
        for feature in spec.features:
            if feature.source in self.hashes and (values := bins[feature.name].get("values")):
                is_gone = self.among(feature.source, pl.Series(values, dtype=pl.String))
                kept = ["" if gone else value for value, gone in zip(values, is_gone, strict=True)]
                rules[feature.name] = bins[feature.name] | {"values": kept}
        return rules

    def _those_of(self, texts: pl.Series, hashes: frozenset[bytes]) -> list[str]:
        return [text for text in texts.drop_nulls().unique() if self._hash(text) in hashes]

    def _hash(self, text: str) -> bytes:
        return hashlib.blake2b(text.encode(), key=self.salt.encode(), digest_size=16).digest()


def forgettable_columns(spec: Spec) -> list[RawColumn]:
    columns = (*spec.raw_columns, *spec.action_columns)
    return [*spec.id_columns, *[c for c in columns if c.name == CONVERSION_ID][:1]]


def inherited(old: Version | None, spec: Spec) -> Forgotten:
    """A column that `spec` lacks may have been renamed, so each new one gets its hashes."""
    if old is None:
        return Forgotten()
    forgotten, hashes = Forgotten.of(old), dict[str, frozenset[bytes]]()
    before, now = ({c.name for c in forgettable_columns(its)} for its in (old.manifest.spec, spec))
    for column, its in forgotten.hashes.items():
        for name in {column} if column in now else {column, *now - before}:
            hashes[name] = hashes.get(name, frozenset()) | its
    return replace(forgotten, hashes=hashes)


def _spelled(values: pl.Series) -> pl.Series:
    """Alike for every kind of column, since a rebuild may change that."""
    if values.dtype == pl.UInt32:
        hashes = values.drop_nulls().unique().to_list()
        return values.replace_strict(hashes, [f"{n:08x}" for n in hashes], return_dtype=pl.String)
    return canonical(values.cast(pl.String))
