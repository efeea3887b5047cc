"""Optimizer steps, pretraining, and sharing both among processes."""
