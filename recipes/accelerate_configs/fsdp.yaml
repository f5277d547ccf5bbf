# Shards the backbone while LoRA trains. Run only on two CPU processes, by tests/test_distributed.py.
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
num_machines: 1
num_processes: 8
mixed_precision: bf16
use_cpu: false
fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_reshard_after_forward: true
  fsdp_offload_params: false
  # Each process answers its share of the rows before training, so each needs the real weights.
  fsdp_cpu_ram_efficient_loading: false
  # The head and its LoRA are saved from the gathered weights.
  fsdp_state_dict_type: FULL_STATE_DICT
