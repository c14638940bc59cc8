# One process on one GPU. Precision is facetrain's own setting, --precision.
compute_environment: LOCAL_MACHINE
distributed_type: "NO"
num_machines: 1
num_processes: 1
use_cpu: false
