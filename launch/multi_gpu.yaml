# One process for each GPU of a machine, under DDP. Say how many with --num_processes N.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: -1
use_cpu: false
