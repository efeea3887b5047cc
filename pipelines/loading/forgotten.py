"""The ids that a dataset must not store, which it knows only by their salted hashes."""

import hashlib
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import polars as pl

from gdfm.data_contracts.manifest import Manifest
from gdfm.data_contracts.spec.model import ORDER_ID, ORDER_LINE, USER_ALIAS, RawColumn, Spec
from gdfm.data_contracts.store import NewVersion, Version, forgotten_files_in
from gdfm.pipelines.ingest.categories import canonical, elements
from gdfm.pipelines.ingest.computed.planning import names_behind
from gdfm.pipelines.ingest.table import matches

_SCHEMA = pl.Schema({"column": pl.String(), "salt": pl.String(), "hash": pl.Binary()})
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
        return cls.read(map(version.checked_path, version.manifest.forgotten_files))

    @classmethod
    def read(cls, paths: Iterable[Path]) -> "Forgotten":
        rows = pl.concat([_SCHEMA.to_frame(), *(pl.read_parquet(p, glob=False) for p in paths)])
        by_column = rows.group_by("column").agg("hash").iter_rows()
        salt = rows["salt"][0] if len(rows) else ""
        return cls(salt, {name: frozenset(its) for name, its in by_column})

    def also_in(self, columns: Iterable[str], column: str) -> "Forgotten":
        """Give its hashes to columns that may be `column` under another name."""
        more = {name: self.hashes.get(name, frozenset()) | self.hashes[column] for name in columns}
        return replace(self, hashes={**self.hashes, **more})

    def made_from(self, spec: Spec, column: str) -> list[str]:
        """List the other kept columns that the spec reads or computes from this one."""
        sources = [c.source for c in forgettable_columns(spec) if c.name == column]
        return [
            other.name
            for other in forgettable_columns(spec)
            if other.name != column
            if any(matches(source, names_behind(spec, [other.source])) for source in sources)
        ]

    def plus(self, column: str, ids: pl.Series) -> "Forgotten":
        salted, texts = replace(self, salt=self.salt or secrets.token_hex(16)), _spelled(ids)
        hashes = self.hashes.get(column, frozenset()) | frozenset(map(salted._hash, texts))
        return replace(salted, hashes={**self.hashes, column: hashes}, plain=texts.to_list())

    def stored_in(self, version: NewVersion, manifest: Manifest) -> Manifest:
        if not self:
            return manifest
        name = version.table_file("forgotten")
        rows = [
            (column, self.salt, one)
            for column, its in sorted(self.hashes.items())
            for one in sorted(its)
        ]
        pl.DataFrame(rows, _SCHEMA, orient="row").write_parquet(version.path_to_write(name))
        columns = sorted({*self.hashes, *self.computed(manifest.spec)})
        return replace(manifest, forgotten_files=[name], forgotten_columns=columns)

    def computed(self, spec: Spec) -> set[str]:
        return {name for column in self.hashes for name in self.made_from(spec, column)}

    def among(self, column: str, values: pl.Series, *, are_lists: bool = False) -> pl.Series:
        """Say of each value whether it is forgotten. A list is if any of its elements is."""
        if are_lists:
            lists = elements(values)
            found = self._those_of(lists.explode(empty_as_null=True), self.hashes[column])
            return lists.list.eval(pl.element().is_in(found)).list.any().fill_null(False)
        texts = _spelled(values)
        return texts.is_in(self._those_of(texts, self.hashes[column])).fill_null(False)

    def named_in(self, texts: pl.Series) -> pl.Series:
        """Say of each text, such as a bad row, whether it names a forgotten id of any column."""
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
        rules, computed = dict(bins), self.computed(spec)
        for feature in spec.features:
            source, values = feature.source, bins[feature.name].get("values")
            if values and (source in self.hashes or source in computed):
                texts = pl.Series(values, dtype=pl.String)
                is_gone = self.named_in(texts) if source in computed else self.among(source, texts)
                kept = ["" if gone else value for value, gone in zip(values, is_gone, strict=True)]
                rules[feature.name] = bins[feature.name] | {"values": kept}
        return rules

    def _those_of(self, texts: pl.Series, hashes: frozenset[bytes]) -> list[str]:
        return [text for text in texts.drop_nulls().unique() if self._hash(text) in hashes]

    def _hash(self, text: str) -> bytes:
        return hashlib.blake2b(text.encode(), key=self.salt.encode(), digest_size=16).digest()


def forgettable_columns(spec: Spec) -> list[RawColumn]:
    columns = (*spec.raw_columns, *spec.action_columns)
    return [
        *spec.id_columns,
        *(
            c
            for c in columns
            if c.name in (ORDER_ID, ORDER_LINE, USER_ALIAS) and spec.reads(c.name)
        ),
    ]


def inherited(old: Version | Path, spec: Spec) -> Forgotten:
    """Read the hashes of a dataset, or of a folder whose manifest cannot be read.

    A column that `spec` lacks may have been renamed, so each new one gets its hashes.
    """
    if isinstance(old, Path):
        return Forgotten.read(forgotten_files_in(old))
    forgotten = Forgotten.of(old)
    before, now = ({c.name for c in forgettable_columns(its)} for its in (old.manifest.spec, spec))
    for column in forgotten.hashes.keys() - now:
        forgotten = forgotten.also_in(now - before, column)
    return forgotten


def _spelled(values: pl.Series) -> pl.Series:
    """Spell them alike for every kind of column, since a rebuild may change that."""
    if values.dtype == pl.UInt32:
        hashes = values.drop_nulls().unique().to_list()
        return values.replace_strict(hashes, [f"{n:08x}" for n in hashes], return_dtype=pl.String)
    return canonical(values.cast(pl.String))
