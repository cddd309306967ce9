"""Classifies clips, with one label each or several."""
