"""Turning JPEGs into augmented pixels, on the CPU or with DALI."""
