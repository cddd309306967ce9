"""A segmenter's training samples and their augmentation."""
