"""Clip sampling, augmentation and batching."""
