"""Opens DuckDB, and renders and runs the `.sql` files.

Jinja spells out column lists. Values reach a query as `$name` parameters, which are integers.
"""

import glob
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import duckdb
import jinja2

from gdfm.data_contracts.manifest import PART_TABLES, Part
from gdfm.data_contracts.spec import naming
from gdfm.data_contracts.spec.model import MAX_USERS_OF_AN_ACCOUNT, REFUNDED, TIED, Spec
from gdfm.data_contracts.support.quoting import identifier, literal
from gdfm.data_contracts.support.times import DAY_S

_PARAMETER = re.compile(r"""--[^\n]*|'[^']*'|"[^"]*"|\$(\w+)""")
"""A parameter's name is its group. A comment or a quoted text has none."""
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(identifier=identifier, literal=literal)
_TEMPLATES.globals.update(
    refunded=REFUNDED,
    tied=TIED,
    most_users_of_an_account=MAX_USERS_OF_AN_ACCOUNT,
    alias_mark=naming.ALIAS_MARK,
    stand_in=naming.STAND_IN,
    any_stand_in=naming.HAS_STAND_IN,
    time=lambda action: identifier(naming.time_name(action)),
    delay=lambda action: identifier(naming.delay_name(action)),
    logged_time=lambda action: identifier(naming.logged_time_name(action)),
    known_time=lambda action: identifier(naming.known_time_name(action)),
    flag=lambda action, delta_s: identifier(naming.flag_name(action, delta_s)),
)


def open_duckdb(temp_directory: Path, **settings: str | int) -> duckdb.DuckDBPyConnection:
    return duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "enable_external_file_cache": False,  # it would fill the memory limit with Parquet
            "temp_directory": str(temp_directory),
            **settings,
        }
    )


def render(name: str, spec: Spec | None = None, **context: object) -> str:
    return _TEMPLATES.get_template(f"{name}.sql").render(spec=spec, **context)


def render_rule(name: str, spec: Spec) -> str:
    """One macro of the spec's file of rules, or else of the default rules."""
    own, default = (
        _TEMPLATES.get_template(f"rules/{file}.sql").make_module({"spec": spec})
        for file in (spec.rules or "default", "default")
    )
    return str(getattr(own if hasattr(own, name) else default, name)())


_TEMPLATES.globals.update(rule=render_rule)


def run(
    connection: duckdb.DuckDBPyConnection, query: str, spec: Spec, **values: int
) -> duckdb.DuckDBPyRelation:
    return connection.sql(fill_in(query, spec, **values))


def fill_in(query: str, spec: Spec, **values: int) -> str:
    """Fill in a rendered query's parameters, from `values` and from the spec."""
    known: Mapping[str, int] = {
        "day_s": DAY_S,
        "valid_from_s": spec.valid_from_s,
        "valid_until_s": spec.valid_until_s,
        "stream_start_s": spec.stream_start_s,
        "label_window_s": spec.label_window_s,
        "reach_s": spec.reach_s,
        **spec.parameters,
        **values,
    }

    # DuckDB plans a query with bound parameters several times, so they are written into it.
    def value_of(match: re.Match[str]) -> str:
        return match[0] if match[1] is None else f"({known[match[1]]:d}::bigint)"

    return _PARAMETER.sub(value_of, query)


def exact_path(path: Path) -> str:
    """DuckDB reads every path as a glob."""
    return glob.escape(str(path))


def parquet(paths: Iterable[Path]) -> str:
    """SQL that scans exactly these files, in order."""
    listed = ", ".join(literal(exact_path(path)) for path in paths)
    return f"read_parquet([{listed}], hive_partitioning = false)"


def part_tables(locate: Callable[[str], Path], parts: Sequence[Part]) -> dict[str, str]:
    """A scan of each of these parts' tables. `locate` finds a file of the manifest."""
    return {table: parquet(locate(part.files[table]) for part in parts) for table in PART_TABLES}
