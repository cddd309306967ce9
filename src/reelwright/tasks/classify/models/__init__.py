"""Holds the classifying networks, with one file for each family."""
