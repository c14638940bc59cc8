"""What a user would write with pandas: read a table of labels, and find which of its files are there.

python -m tools.peers.tables FOLDER TABLE
"""

import os
import sys

import pandas as pd

if __name__ == "__main__":
    folder, path = sys.argv[1:]
    table = pd.read_csv(path)
    present = {f"{parent[len(folder) + 1 :]}/{name}" for parent, _, names in os.walk(folder) for name in names}
    print(table["file"].isin(present).sum())
