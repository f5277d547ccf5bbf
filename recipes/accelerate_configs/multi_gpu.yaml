# One copy of the model on each GPU. Set their number with --num_processes. Never run.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 8
gpu_ids: all
mixed_precision: bf16
use_cpu: false
