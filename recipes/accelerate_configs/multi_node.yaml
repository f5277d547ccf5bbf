# Two machines with eight GPUs each. Run the same command on both, with --machine_rank 0 on the first and 1 on the
# second, and with --main_process_ip set to the first one's address. --num_processes counts the GPUs of all machines.
# The model, the data and --out must be at the same paths on all, and --out on a file system that they share.
# Run only as two CPU nodes on loopback, by tests/test_distributed.py.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 2
num_processes: 16
machine_rank: 0
main_process_ip: 127.0.0.1
main_process_port: 29500
rdzv_backend: static
same_network: true
gpu_ids: all
mixed_precision: bf16
use_cpu: false
