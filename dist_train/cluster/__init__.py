"""Running as a SLURM job."""
