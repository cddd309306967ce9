"""What is learnt: targets, losses and metrics."""
