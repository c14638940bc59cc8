# Two real ranks on the CPU, joined by gloo. For more: accelerate launch --config_file ... --num_processes N
#
# MULTI_GPU only selects the launcher that starts several processes; MULTI_CPU would start one, unless MPI is there.
# gpu_ids hides any GPUs, and the launcher wants at least two entries there.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 2
gpu_ids: "-1,-1"
use_cpu: false
