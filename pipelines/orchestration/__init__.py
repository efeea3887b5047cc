"""Starts Prefect's server and worker, and turns steps into tasks."""
