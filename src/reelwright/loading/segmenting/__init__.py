"""Annotated videos, as a segmenter learns from them and sees them."""
