"""The `facetrain` command line. It parses flags, calls a pipeline, and prints the result."""

from dist_train.cli.entry import main, run

__all__ = ["main", "run"]
