"""The `theory` commands. The mathematics is in `gdfm.training.theory`."""
