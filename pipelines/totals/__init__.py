"""Reports by day or week, as ad platforms export them: reading, storing and appending."""
