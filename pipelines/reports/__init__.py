"""What people read: pages, query results and summaries."""
