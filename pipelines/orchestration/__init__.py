"""Starts Prefect's server and worker, turns steps into tasks, and sets up alerts."""

import os

# Prefect reads these on import. The second is for the server that a flow starts if there is none.
os.environ.setdefault("DO_NOT_TRACK", "1")
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
