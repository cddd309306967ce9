"""Runs a model on many videos: on every core, on several devices or on a Ray cluster, and on from a kill."""
