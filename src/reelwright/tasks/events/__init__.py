"""Finds events in long recordings."""
