"""The training set for a model of the user's own. `table.py` has the order of the steps."""
