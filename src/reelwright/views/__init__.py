"""Plots and HTML, from plain arrays and numbers."""
