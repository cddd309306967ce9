"""From a user's files to batches: sources, packs, checks, splits and the loader."""
