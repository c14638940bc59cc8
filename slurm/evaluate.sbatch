#!/bin/bash
# sbatch [--nodes N --gpus-per-node G] slurm/evaluate.sbatch RUN --data DIR --split NAME --out DIR
# Takes the flags of `facetrain evaluate`.
#SBATCH --job-name=facetrain-evaluate
#SBATCH --open-mode=append
set -e
# sbatch runs a copy of this file, so $0 does not say where site.sh is.
script=$(scontrol show job "$SLURM_JOB_ID" | sed -n 's/^ *Command=\(.*\.sbatch\).*/\1/p' | head -n 1)
[[ $script == /* ]] || script=$SLURM_SUBMIT_DIR/$script  # Under --chdir, SLURM leaves a relative path as it was typed.
source "${FACETRAIN_SITE:-$(dirname "$script")/site.sh}"
exec python -m dist_train.cluster.slurm evaluate "$@"
