"""Holds the segmenting networks, each with its tracker."""
