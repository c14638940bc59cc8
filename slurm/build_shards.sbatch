#!/bin/bash
# sbatch --array 0-7 --cpus-per-task 16 slurm/build_shards.sbatch SOURCE ... --format NAME --out DIR [FLAGS]
# Takes the flags of `facetrain shards build`. Each task builds a part, and the last to finish merges them.
#SBATCH --job-name=facetrain-build
#SBATCH --requeue
#SBATCH --open-mode=append
set -e
# sbatch runs a copy of this file, so $0 does not say where site.sh is.
script=$(scontrol show job "$SLURM_JOB_ID" | sed -n 's/^ *Command=\(.*\.sbatch\).*/\1/p' | head -n 1)
[[ $script == /* ]] || script=$SLURM_SUBMIT_DIR/$script  # Under --chdir, SLURM leaves a relative path as it was typed.
source "${FACETRAIN_SITE:-$(dirname "$script")/site.sh}"
exec python -m dist_train.cluster.slurm build "$@"
