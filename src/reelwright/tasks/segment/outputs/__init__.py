"""Writes what a segmenter found: masks, tracks, paths, COCO and videos."""
