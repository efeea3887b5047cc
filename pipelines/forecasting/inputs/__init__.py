"""From a dataset of clicks or of totals to its cohorts, as they were known at any time."""
