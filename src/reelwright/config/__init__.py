"""The settings that all tasks share."""
