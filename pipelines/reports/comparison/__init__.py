"""Methods by seeds on one dataset, as a CSV file and a page."""
