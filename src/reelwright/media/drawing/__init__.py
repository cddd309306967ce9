"""Pictures and HTML of frames, labels and masks."""
