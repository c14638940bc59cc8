# Everything that is particular to your cluster. Each job sources this file when it starts.
# Source it yourself before `sbatch` too, since sbatch reads the partition and account from its environment.

# export SBATCH_PARTITION=gpu
# export SBATCH_ACCOUNT=my-project

# module load python cuda
# export FACETRAIN_WEIGHTS=$HOME/facetrain-weights    # filled by `facetrain fetch`
# export NCCL_SOCKET_IFNAME=ib0 GLOO_SOCKET_IFNAME=ib0

# `python` must have facetrain. By default that is the environment you submit from, else the checkout's.
facetrain_venv=$(dirname "${BASH_SOURCE[0]}")/../.venv
if [[ -z ${VIRTUAL_ENV:-} && -f $facetrain_venv/bin/activate ]]; then
    source "$facetrain_venv/bin/activate"
fi
