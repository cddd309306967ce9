"""Weights in other systems' files, read without those systems and without running any code in the file."""
