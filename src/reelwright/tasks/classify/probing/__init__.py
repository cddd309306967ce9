"""Trains the default classifier, a probe on frozen features, in closed form."""
