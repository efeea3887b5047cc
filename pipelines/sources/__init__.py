"""Where logs come from: files, folders, globs, buckets, Delta tables, databases and frames."""
