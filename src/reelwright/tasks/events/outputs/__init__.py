"""Writes what `predict` makes of found events: tables, pictures, files for other tools, clips and videos."""
