"""Where work runs: DuckDB, threads or a Dask cluster, and scratch files."""
