"""From raw logs to a published dataset. `steps.py` gives the order."""
