"""The database in which a spec's SQL runs. It reaches no file, network or Python object."""

from functools import cache

import duckdb

_MEMORY_LIMIT = "1GB"


@cache
def sandbox(time_zone: str = "UTC") -> duckdb.DuckDBPyConnection:
    """Return the shared database for this zone. Each use must take a `cursor()` of its own."""
    database = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "memory_limit": _MEMORY_LIMIT,
            "temp_directory": "",
            "threads": 1,
        }
    )
    database.execute("set global TimeZone = $1", [time_zone]).fetchall()
    database.execute("set enable_external_access = false; set lock_configuration = true").fetchall()
    return database


def ask(query: str, *values: object) -> str:
    """Return the single value of a query, as text."""
    with sandbox().cursor() as cursor:
        [(answer,)] = cursor.execute(query, values).fetchall()
    return str(answer)


@cache
def places_without_text() -> frozenset[tuple[str, int]]:
    """Return each function and argument that no text can fill, such as the first of `round`."""
    query = """
        select function_name, place - 1
        from duckdb_functions(), unnest(parameter_types) with ordinality as _(type, place)
        group by all
        having bool_and(coalesce(type not in ('VARCHAR', 'ANY', 'T', 'JSON', 'BLOB'), false))
            and bool_and(varargs is null)
    """
    with sandbox().cursor() as cursor:
        return frozenset(cursor.execute(query).fetchall())


@cache
def functions_giving(types: str) -> frozenset[str]:
    """Return the functions whose result always has a type that fits this pattern."""
    query = """
        select function_name
        from duckdb_functions()
        group by all
        having bool_and(coalesce(return_type, '') similar to $1)
    """
    with sandbox().cursor() as cursor:
        return frozenset(name for (name,) in cursor.execute(query, [types]).fetchall())
