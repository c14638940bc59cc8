#!/bin/bash
# `facetrain experiment --slurm` submits this: as an array with DIR and the names of the runs, then with DIR alone for
# the report. It takes the copy in ./slurm if there is one.
#SBATCH --job-name=facetrain-experiment
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -e
# sbatch runs a copy of this file, so $0 does not say where site.sh is.
script=$(scontrol show job "$SLURM_JOB_ID" | sed -n 's/^ *Command=\(.*\.sbatch\).*/\1/p' | head -n 1)
[[ $script == /* ]] || script=$SLURM_SUBMIT_DIR/$script  # Under --chdir, SLURM leaves a relative path as it was typed.
source "${FACETRAIN_SITE:-$(dirname "$script")/site.sh}"
exec python -m dist_train.cluster.slurm experiment "$@"
