"""Reads each supported data layout into a data set of examples."""
