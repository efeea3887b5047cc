"""Keeps a model in service: `refresh` and its gate, `status`, `rebuild` and `forget`."""
