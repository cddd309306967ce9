"""Samples and augments a segmenter's training data."""
