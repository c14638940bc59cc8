# DeepSpeed ZeRO-2, with the optimizer's state in the host's memory. Say how many processes with --num_processes N.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
deepspeed_config:
  zero_stage: 2
  offload_optimizer_device: cpu
  zero3_init_flag: false
num_machines: 1
num_processes: -1
use_cpu: false
