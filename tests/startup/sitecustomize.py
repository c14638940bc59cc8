"""Python runs this in each process that a test starts, since conftest.py puts this folder on PYTHONPATH.

A short job spends much of its time searching torch's millions of objects for cycles, as they are imported. Cycles are
still collected, but less often.
"""

import gc

gc.set_threshold(200_000)
