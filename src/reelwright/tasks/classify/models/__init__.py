"""The classifiers, with one file for each family."""
