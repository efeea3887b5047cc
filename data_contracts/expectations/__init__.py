"""The checks as Great Expectations suites."""
