"""Several `facetrain` commands, one after another in each rank, since starting a rank costs more than a tiny run.

`support.in_turn` starts it, with a JSON list of each command's words.
"""

import json
import os
import sys

from dist_train.cli import main, run

SEPARATOR = "==== the next command ===="


def run_before_another(words):
    if status := main(words):
        sys.exit(status)
    if os.environ.get("RANK", "0") == "0":
        print(SEPARATOR, flush=True)


if __name__ == "__main__":
    *earlier, last = json.loads(sys.argv[1])
    for words in earlier:
        run_before_another(words)
    run(last)
