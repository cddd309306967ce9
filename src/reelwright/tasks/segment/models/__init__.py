"""The segmenting networks, each with its tracker."""
