"""The trainer and the evaluator, with the loop, optimisers, checkpoints and the budget."""
