"""A spec's `columns`, `where` and `unnest`, applied to a table as it is read."""
