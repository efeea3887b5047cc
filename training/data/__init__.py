"""Reads a dataset, and decides what is known when."""
