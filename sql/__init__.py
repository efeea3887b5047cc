"""The transformations and analysis views, as DuckDB SQL."""

from gdfm.sql._views import connect

__all__ = ["connect"]
