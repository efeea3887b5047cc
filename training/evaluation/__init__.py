"""Metrics of a run's predictions."""
