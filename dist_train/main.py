"""The script for `accelerate launch`. It takes the flags of `facetrain train`."""

import sys

from dist_train.cli import run

if __name__ == "__main__":
    run(["train", *sys.argv[1:]])
