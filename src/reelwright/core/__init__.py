"""Errors, settings, progress and files: what every other folder builds on."""
