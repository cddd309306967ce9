"""Implements the public functions, which join the other folders."""
