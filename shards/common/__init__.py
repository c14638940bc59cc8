"""Plumbing that the builder and the trainer share: files, locks, progress, workers and downloads."""
