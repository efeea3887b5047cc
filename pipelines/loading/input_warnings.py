"""Warnings that only reading the logs can give, since the dataset keeps no trace of their cause."""

from collections import Counter

from gdfm.data_contracts.manifest import Manifest
from gdfm.data_contracts.support.names import listed
from gdfm.pipelines.ingest.table import printable
from gdfm.pipelines.loading.reading import Evidence, Read
from gdfm.pipelines.sources.finding import HOW_TO_READ_MORE
from gdfm.pipelines.validation.caution import MOST_ROWS, Caution


def warnings_of_input(
    manifest: Manifest, read: Read, unread: list[str], crowds: Counter[str]
) -> list[Caution]:
    found = [
        _unread(unread),
        _zones(read.evidence),
        _unknown_behaviours(read.evidence),
        _unread_amounts(manifest, read),
        _crowds(crowds),
    ]
    return [caution for caution in found if caution]


def _unread(names: list[str]) -> Caution | None:
    summary = f"{len(names):,} file(s) or folder(s) were not read: {listed(names)}."
    rows = [{"name": name} for name in names[:MOST_ROWS]]
    return Caution("unread_files", summary, HOW_TO_READ_MORE, rows) if names else None


def _zones(evidence: Evidence) -> Caution | None:
    rows = [
        {
            "file": fields.file.path,
            "title": printable(fields.file.dialect.zone_title[:200]),
            "read in": fields.file.dialect.time_zone or "the spec's time_zone",
        }
        for fields in evidence.files.values()
        if fields.file.dialect.zone_title
    ]
    if not rows:
        return None
    file, title, zone = rows[0].values()
    return Caution(
        "zone_in_title",
        f"The title of {file} says {title!r}. Its times that name no zone were read in {zone}.",
        "A zone that a title names beyond doubt holds for that file, in place of the spec's.",
        list(rows[:MOST_ROWS]),
    )


def _unknown_behaviours(evidence: Evidence) -> Caution | None:
    values = evidence.unknown_behaviours
    if not values:
        return None
    common = [(printable(value), count) for value, count in values.most_common(MOST_ROWS)]
    return Caution(
        "unknown_behaviours",
        f"{values.total():,} row(s) are quarantined for a behaviour that the spec does not list: "
        f"{listed([repr(value) for value, _ in common])}.",
        "If one is a new name for a conversion, those are lost. List each under `conversion`, "
        "`click`, `actions` or `ignore`.",
        [{"behaviour": value, "rows": count} for value, count in common],
    )


def _unread_amounts(manifest: Manifest, read: Read) -> Caution | None:
    rows = [
        {"file": file, "line": line, "what is wrong": printable(detail)}
        for input_row, detail in read.evidence.unread_amounts
        for file, line in [manifest.place_of(input_row)]
    ]
    if not rows:
        return None
    return Caution(
        "unread_amounts",
        f"{read.tallies.summary['unread_amounts']:,} amount(s) cannot be read, and count as "
        f"blank: {rows[0]['what is wrong']}.",
        "Their clicks and conversions are kept.",
        rows,
    )


def _crowds(crowds: Counter[str]) -> Caution | None:
    if not crowds:
        return None
    rows = [
        {"click id": printable(key[:80]), "clicks": n} for key, n in crowds.most_common(MOST_ROWS)
    ]
    key, clicks = rows[0].values()
    return Caution(
        "shared_click_id",
        f"{clicks:,} clicks at different times have the id {key!r}, and count as one.",
        "If it stands for no id, list it in the spec's `blank_ids`, and each is kept.",
        rows,
    )
