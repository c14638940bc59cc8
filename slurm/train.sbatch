#!/bin/bash
# sbatch [--nodes N --gpus-per-node G --cpus-per-gpu C --time T] slurm/train.sbatch --data DIR --out RUN [FLAGS]
# Takes the flags of `facetrain train`. Saves and requeues itself before the time limit and on preemption.
#SBATCH --job-name=facetrain
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -e
# sbatch runs a copy of this file, so $0 does not say where site.sh is.
script=$(scontrol show job "$SLURM_JOB_ID" | sed -n 's/^ *Command=\(.*\.sbatch\).*/\1/p' | head -n 1)
[[ $script == /* ]] || script=$SLURM_SUBMIT_DIR/$script  # Under --chdir, SLURM leaves a relative path as it was typed.
source "${FACETRAIN_SITE:-$(dirname "$script")/site.sh}"
exec python -m dist_train.cluster.slurm train "$@"
