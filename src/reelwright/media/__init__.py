"""Reads exact frames and masks from video files, and writes pictures and videos."""
