"""Using a segmenter, and scoring masks."""
