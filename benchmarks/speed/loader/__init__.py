"""Holds what `clips.py` and `loader_table.py` share: the videos, the other readers and the timing."""
