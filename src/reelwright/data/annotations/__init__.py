"""Whole recordings with the events that were labelled in them."""
