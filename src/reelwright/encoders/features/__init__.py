"""Frozen encoders, which turn a clip into features over time, and the cache of those features."""
