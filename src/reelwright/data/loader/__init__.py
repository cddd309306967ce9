"""Samples, augments and batches clips."""
