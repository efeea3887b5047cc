"""Keeps the results of the SQL in a stored spec.

In version 1 of a spec's SQL, `=` compared text cells by their spelling and `<` by their value.
Version 2 uses one order for both. An expression that starts with `EQUALITY_BY_SPELLING` asks for
the first meaning. That is a comment, so this needs no SQL parser, which a training host lacks.
"""

import re
from typing import Any

EQUALITY_BY_SPELLING = "/* equality by spelling */ "

_SQL_VERSION = 2
_MAY_COMPARE = re.compile(r"(?i)[<>=]|\b(in|between|distinct|case|nullif|greatest|least)\b")


def depends_on_version(sql: str) -> bool:
    """Return whether versions 1 and 2 may give this expression different results."""
    return bool(_MAY_COMPARE.search(sql)) and not sql.startswith(EQUALITY_BY_SPELLING)


def with_sql_version(spec_fields: dict[str, Any]) -> dict[str, Any]:
    """Return a spec's fields for storing, with `sql_version` if its results depend on that."""
    expressions = [spec_fields.get("where", ""), *spec_fields.get("columns", {}).values()]
    if any(map(depends_on_version, expressions)):
        return spec_fields | {"sql_version": _SQL_VERSION}
    return spec_fields


def with_current_sql(stored_fields: dict[str, Any]) -> dict[str, Any]:
    """Return a stored spec's fields, with SQL that gives what it gave when it was stored."""
    fields = dict(stored_fields)
    version = fields.pop("sql_version", 1)
    if version == _SQL_VERSION:
        return fields
    if version != 1:
        raise ValueError(f"its sql_version is {version!r}")
    columns = dict(fields.get("columns", {}))
    fields["columns"] = {name: _from_version_1(sql) for name, sql in columns.items()}
    fields["where"] = _from_version_1(fields.get("where", ""))
    return fields


def _from_version_1(sql: str) -> str:
    return EQUALITY_BY_SPELLING + sql if depends_on_version(sql) else sql
