"""Scoring a model on a split, scoring a table of predictions, and comparing two of either."""
