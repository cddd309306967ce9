"""Findings about a data set, and splitting it by group."""
