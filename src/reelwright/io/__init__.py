"""Handles errors, messages, output files, the cache, object storage and helper processes."""
