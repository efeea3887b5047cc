"""Checks a dataset's files against the contracts, looks for likely mistakes, and reports both."""
