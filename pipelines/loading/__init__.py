"""One load, from the files that are new to a published version. `load.py` gives the order."""
