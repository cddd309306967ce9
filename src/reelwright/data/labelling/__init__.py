"""Holds the rows of a list that is being labelled, and reads and writes them."""
