# Two processes on a machine without a GPU. On one with GPUs, hide them: CUDA_VISIBLE_DEVICES="".
# MULTI_GPU is meant: it picks the launcher that starts local processes, where MULTI_CPU needs MPI.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 2
mixed_precision: "no"
use_cpu: false
