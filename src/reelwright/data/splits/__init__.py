"""Splits data into training and validation sets."""
