"""Draws frames, labels and masks as pictures and as HTML."""
