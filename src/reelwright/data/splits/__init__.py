"""Splits into training and validation data."""
