"""Running on a cluster: SLURM jobs, and the checks and downloads that come before the queue."""
