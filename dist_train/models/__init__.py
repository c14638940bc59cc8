"""Classifiers: building them from a backbone, and storing them with all that is needed to use them."""
