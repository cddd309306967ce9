"""Reads other systems' weight files, without those systems and without running any code in a file."""
