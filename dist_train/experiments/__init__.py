"""Grids of runs that end in tables and figures."""
