"""Says which meaning the SQL in a stored spec has.

In version 1 of a spec's SQL, `=` compared text cells by their spelling and `<` by their value.
Version 2 uses one order for both. An expression that starts with `EQUALITY_BY_SPELLING` asks for
the first meaning. That is a comment, so this needs no SQL parser, which a training host lacks.
"""

import re
from typing import Any

EQUALITY_BY_SPELLING = "/* equality by spelling */ "

SQL_VERSION = 2
_MAY_COMPARE = re.compile(r"(?i)[<>=]|\b(in|between|distinct|case|nullif|greatest|least)\b")


def depends_on_version(sql: str) -> bool:
    """Return whether versions 1 and 2 may give this expression different results."""
    return bool(_MAY_COMPARE.search(sql)) and not sql.startswith(EQUALITY_BY_SPELLING)


def with_sql_version(spec_fields: dict[str, Any]) -> dict[str, Any]:
    """Return a spec's fields for storing, with `sql_version` if its results depend on that."""
    expressions = [spec_fields.get("where", ""), *spec_fields.get("columns", {}).values()]
    expressions.append(spec_fields.get("deleted", ""))
    if any(map(depends_on_version, expressions)):
        return spec_fields | {"sql_version": SQL_VERSION}
    return spec_fields
