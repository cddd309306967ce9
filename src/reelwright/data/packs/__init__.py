"""Writes, reads and caches packs."""
