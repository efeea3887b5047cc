"""`Log` and its results: the commands' own functions on a temporary folder, shown in Jupyter."""
