# DeepSpeed ZeRO-3, which spreads the weights too. Say how many processes with --num_processes N.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
deepspeed_config:
  zero_stage: 3
  offload_optimizer_device: none
  zero3_init_flag: false
num_machines: 1
num_processes: -1
use_cpu: false
