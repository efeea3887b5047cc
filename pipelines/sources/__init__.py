"""Where logs come from: files, folders, globs, buckets, Delta tables and tables in memory."""
