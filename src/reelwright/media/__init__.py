"""Exact frames from video files, and writing pictures and videos."""
