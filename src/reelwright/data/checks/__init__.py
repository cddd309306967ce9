"""Finds what is wrong with a data set: bad files, odd labels, duplicates, leaks and shortcuts."""
