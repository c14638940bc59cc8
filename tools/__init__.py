"""Benchmarks and other programs for developers. They are not installed; run them as `python -m tools.NAME`."""
