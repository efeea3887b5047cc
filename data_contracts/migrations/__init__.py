"""The only code that knows an older format of a dataset or of a stored spec.

Formats 1 and 2 held only what was derived, and `held/` files for the next append. Opening one
upgrades its manifest in memory, and rewrites nothing. The first write makes reports of its rows,
with `reports.py`.
"""

from pathlib import Path
from typing import Any

from gdfm.data_contracts.manifest import FORMAT_VERSION, Manifest
from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.spec.sql_version import EQUALITY_BY_SPELLING, depends_on_version
from gdfm.data_contracts.support.times import HOUR_S

RETIRED_TABLES = ("held",)
MADE_UP_KEY = "click_key"
"""A column that told clicks apart, where a log with orders or refunds had no click id."""

_RETIRED_FIELDS = ("held", "refund_files", "refunds_settled_s")


def upgrade_manifest(fields: dict[str, Any]) -> dict[str, Any]:
    """Return a stored manifest's fields as today's format has them, but for `format_version`."""
    if fields["format_version"] >= FORMAT_VERSION:
        return fields
    spec, end_s = upgrade_spec(_without_made_up_key(fields["spec"])), fields["complete_until"]
    parts = [_without(part, "first_click_id") for part in fields["parts"]]
    refunds = {f"refunds {n}": name for n, name in enumerate(fields.get("refund_files", []))}
    parts[-1] |= {"files": parts[-1]["files"] | refunds}
    all_loads = {
        "version_id": [*fields.get("earlier_versions", []), fields["version_id"]][0],
        "ran_at_s": None,
        "until_s": end_s,
        "clicks_until_s": end_s,
        "complete_until": end_s,
        "basis": "unknown",
        "evidence": "an earlier release took one time for the end of both",
        "known_from_s": 0,
        "next_click_id": sum(part["rows"] for part in parts),
    }
    could_be_rounded_down = parts[0]["first_time_s"] - spec["valid_from_s"] < HOUR_S
    has_own_start = bool(
        spec["rules"] or fields["accounting"].get("before_start") or not could_be_rounded_down
    )
    upgraded = {
        "spec": spec,
        "parts": parts,
        "inputs": [its | {"location": _location(its["source"])} for its in fields["inputs"]],
        "loads": [all_loads],
        "has_own_start": has_own_start,
        "read_accounting": fields["accounting"],
        "read_summary": fields["summary"],
    }
    defaults = vars(Manifest("", Spec.from_dict(spec), "", max_bad_share=1.0))
    return defaults | _without(fields, *_RETIRED_FIELDS) | upgraded


def upgrade_spec(fields: dict[str, Any]) -> dict[str, Any]:
    """Return a stored spec's fields, with SQL that gives what it gave when it was stored."""
    if "sql_version" in fields:
        return fields
    columns = {name: _by_spelling(sql) for name, sql in dict(fields.get("columns", {})).items()}
    return fields | {"columns": columns, "where": _by_spelling(fields.get("where", ""))}


def needs_reports(manifest: Manifest) -> bool:
    """Say whether reports must be made of its rows before it can be written to."""
    return manifest.format_version < FORMAT_VERSION and manifest.spec.can_grow(manifest.protocol)


def _without_made_up_key(spec: dict[str, Any]) -> dict[str, Any]:
    if spec["click_key"] != [MADE_UP_KEY]:
        return spec
    return spec | {
        "click_key": [],
        "ids": [name for name in spec["ids"] if name != MADE_UP_KEY],
        "raw_columns": [column for column in spec["raw_columns"] if column["name"] != MADE_UP_KEY],
    }


def _by_spelling(sql: str) -> str:
    return EQUALITY_BY_SPELLING + sql if depends_on_version(sql) else sql


def _location(source: str) -> str:
    return source if "://" in source else str(Path(source).resolve())


def _without(fields: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in names}
