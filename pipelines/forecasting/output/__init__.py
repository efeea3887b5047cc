"""The files that a forecast writes, and its pages."""
