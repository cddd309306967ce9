"""Reads the exports of annotation tools. Each reader gives plain intervals, and `reading.py` chooses the reader."""
