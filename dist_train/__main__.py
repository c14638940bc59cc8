"""`python -m dist_train` is `facetrain`, so that `accelerate launch -m dist_train evaluate ...` works."""

from dist_train.cli import run

if __name__ == "__main__":
    run()
