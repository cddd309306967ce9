"""Turns a user's files into batches, by way of sources, packs, checks, splits and the loader."""
