"""From a click's raw columns to its bins, for preparing, scoring and exporting alike."""
