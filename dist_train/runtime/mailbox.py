"""How a SLURM job and its main rank talk: by leaving empty files in the folder that an environment variable names."""

MAILBOX = "FACETRAIN_MAILBOX"
STOP, SAVED, STOPPED = "stop", "saved", "stopped"
