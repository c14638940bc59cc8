"""The machine and the processes of a job: devices, ranks, and the watch on them."""
