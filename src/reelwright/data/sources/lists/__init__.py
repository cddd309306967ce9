"""Reads label lists: a file becomes cells, the columns get roles, and the rows become examples."""
