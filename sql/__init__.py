"""The transformations and analysis views, as DuckDB SQL."""

from gdfm.sql.connection import connect

__all__ = ["connect"]
