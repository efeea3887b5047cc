"""The tables and the pages that a forecast writes."""
