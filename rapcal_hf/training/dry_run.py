"""An early check of the settings that Trainer would only read after every row has been answered."""

import torch
from transformers import Trainer, get_scheduler
from transformers.integrations import get_reporting_integration_callbacks
from transformers.training_args import ParallelMode
from transformers.utils import is_liger_kernel_available

from rapcal_hf.errors import InputError
from rapcal_hf.training.config import LOGGED_METRICS, CalibrationConfig


def dry_run(args: CalibrationConfig) -> None:
    """Make the optimiser, the schedule and the loggers that `args` name, and raise `InputError` if one cannot be made.

    It is for a run with no optimiser, schedule or metric of the caller's own, as on the command line.
    """
    part = "--optim or its settings"
    try:
        stand_in = torch.nn.ParameterList([torch.zeros(1)])
        kind, options = Trainer.get_optimizer_cls_and_kwargs(args, stand_in)
        optimizer = kind(stand_in.parameters(), **{"weight_decay": args.weight_decay, **options})
        part, steps = "--lr_scheduler_type or its settings", 10**9
        get_scheduler(args.lr_scheduler_type, optimizer, args.get_warmup_steps(steps), steps, args.lr_scheduler_kwargs)
        part = "--report_to"
        for logger in get_reporting_integration_callbacks(args.report_to):
            logger()
    except (ImportError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"Cannot use {part}: {error}") from error
    if args.fsdp and args.parallel_mode != ParallelMode.DISTRIBUTED:
        raise InputError("--fsdp needs several GPUs, under `accelerate launch`.")
    if args.use_liger_kernel and not is_liger_kernel_available():
        raise InputError("--use_liger_kernel needs the package `liger-kernel`.")
    if (metric := args.metric_for_best_model) and metric.removeprefix("eval_") not in (*LOGGED_METRICS, "loss"):
        raise InputError(
            f"Expected --metric_for_best_model to be {', '.join(LOGGED_METRICS)} or loss, found '{metric}'."
        )
