"""Helpers that every package uses: errors, options, progress, times and safe writing."""
