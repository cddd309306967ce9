"""Trains and scores any task, with one loop and its optimisers, checkpoints and budget."""
