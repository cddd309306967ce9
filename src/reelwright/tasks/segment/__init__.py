"""Segments objects in video, with a mask for each object in every frame."""
