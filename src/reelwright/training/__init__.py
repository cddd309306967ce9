"""The training loop, its schedule and checkpoints, and the run folder."""
