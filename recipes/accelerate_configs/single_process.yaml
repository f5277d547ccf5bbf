# One process, on a GPU if there is one. The same as running `rapcal` without a launcher.
compute_environment: LOCAL_MACHINE
distributed_type: "NO"
num_machines: 1
num_processes: 1
mixed_precision: "no"
use_cpu: false
