"""Scores and their intervals, from true and predicted values. Nothing here imports torch."""
