"""Defines the settings that all tasks share."""
