"""Classification: one label for a clip, or several."""
