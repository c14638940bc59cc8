# Two real ranks on the CPU, joined by gloo. For more: accelerate launch --config_file ... --num_processes N
#
# MULTI_GPU only selects the launcher that starts several processes; MULTI_CPU would start one, unless MPI is there.
# facetrain puts the ranks on the CPU wherever it sees no GPU. To hide a machine's GPUs, set CUDA_VISIBLE_DEVICES=
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 2
use_cpu: false
