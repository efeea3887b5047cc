"""Derives a dataset from its reports, by the SQL models. `derive.py` gives the order."""
