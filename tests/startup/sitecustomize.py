"""Python runs this in each process that a test starts, since conftest.py puts this folder on PYTHONPATH.

A short job spends a third of its time searching torch's millions of objects for cycles, as they are imported and again
as Python shuts down. Cycles are still collected, but less often.
"""

import atexit
import gc

gc.set_threshold(200_000)
atexit.register(gc.freeze)
