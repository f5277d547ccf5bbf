"""What the two trainers share: the data, the loss, the optimiser and the evaluation."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from accelerate import DistributedType
from peft import PeftConfig
from torch.nn.functional import binary_cross_entropy_with_logits
from transformers import EvalPrediction

from rapcal_hf.backends.architecture import evaluating
from rapcal_hf.calibration.accuracy_estimate import atc_threshold
from rapcal_hf.data import Table, read_table
from rapcal_hf.errors import InputError
from rapcal_hf.evaluation import calibration_metrics
from rapcal_hf.heads.fitting import solve_weights, standardise_on
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.training.batches import FILLER, BatchSplitter, CalibrationDataset, EpochSampler, collate
from rapcal_hf.training.callbacks import EpochTargetsCallback
from rapcal_hf.training.checkpoints import CheckpointingTrainer
from rapcal_hf.training.config import CalibrationConfig
from rapcal_hf.training.examples import WORK_FOLDER, Examples, featurise, head_of
from rapcal_hf.training.labels import graded
from rapcal_hf.training.start import start_head


class CalibrationTrainer(CheckpointingTrainer, ABC):
    """Trains a new head, and perhaps a LoRA, toward one target for each row. Subclasses say what the targets are.

    Args:
        model: A `CalibratedCausalLM`, a backbone, the id of either, or a `CalibrationHead` that has no backbone.
            Its active head is replaced.
        args: The trainer's own config class.
        train_dataset: Rows in any form that `rapcal_hf.data.read_table` takes.
        eval_dataset: Labelled rows, or a dictionary of such. Evaluation logs their ECE, Brier score and AUROC.
        processing_class: The tokenizer, if `model` is a backbone or an id.
        compute_metrics: Gets confidences as `predictions` and labels as `label_ids`; adds to the figures.
        peft_config: Trains this adapter too. Without one the backbone is frozen and runs once for each row.
        kwargs: `callbacks`, `optimizers` and the rest of `Trainer`'s arguments.
    """

    config_class: ClassVar[type[CalibrationConfig]]
    stage: ClassVar[str]
    # With `_get_num_items_in_batch` and `compute_loss`, this makes accumulation equal the larger batch.
    loss_is_scaled_for_ga = True

    def __init__(
        self,
        model: Any,
        args: Any = None,
        *,
        train_dataset: Any,
        eval_dataset: Any = None,
        processing_class: Any = None,
        compute_metrics: Callable[[EvalPrediction], dict[str, float]] | None = None,
        peft_config: PeftConfig | None = None,
        **kwargs: Any,
    ) -> None:
        self.args = args = self.config_class() if args is None else args
        if not isinstance(args, self.config_class):
            raise InputError(f"Expected args of type {self.config_class.__name__}, found {type(args).__name__}.")
        # DataParallel's threads would share the hooks that read the backbone. Several GPUs take `accelerate launch`.
        args._n_gpu = min(args.n_gpu, 1)
        rows = train_dataset if isinstance(train_dataset, Examples) else self._read_training_rows(train_dataset)
        self.model = model = start_head(model, args, peft_config, processing_class)
        self._reader: Any = None if peft_config is None else model
        self._extra_metrics = compute_metrics
        self.examples = self._training_examples(self._examples(rows))
        self.targets, self.targets_epoch = torch.tensor(self._first_targets(), dtype=torch.float32), -1
        self._prepare_head()
        super().__init__(
            model,
            args,
            data_collator=collate,
            train_dataset=CalibrationDataset(self.examples, self._reader),
            eval_dataset=self._evaluation_dataset(eval_dataset),
            compute_metrics=self._metrics,
            **kwargs,
        )
        self.label_names = ["labels"]
        # Several processes must make the same calls, so one of them cannot split a batch on its own.
        self._splits = self.accelerator.distributed_type == DistributedType.NO
        self._split_training, self._split_prediction = BatchSplitter(), BatchSplitter()
        multiple = args.train_batch_size * args.world_size if args.world_size > 1 else 1
        seed = args.seed if args.data_seed is None else args.data_seed
        shuffle = args.train_sampling_strategy != "sequential"
        self._sampler = EpochSampler(len(self.examples), seed, multiple=multiple, shuffle=shuffle)
        self.add_callback(EpochTargetsCallback(self._begin_epoch))

    @property
    def head(self) -> CalibrationHead:
        unwrapped: Any = getattr(self.model, "module", self.model)
        return head_of(unwrapped)

    def train(self, *args: Any, **kwargs: Any) -> Any:
        """As Trainer's. The head then records its ATC threshold, which lets it serve as a source."""
        output = super().train(*args, **kwargs)
        accuracy = float(np.mean(self._first_targets()))
        self.head.config.training["atc_threshold"] = atc_threshold(self.training_confidence(), accuracy)
        return output

    def compute_loss(
        self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """Eq. 3.3 and 3.8: the calibration loss plus gamma times the answer's negative log-likelihood.

        The second term is left out with a frozen backbone, where it is a constant.
        """
        index = inputs["index"]
        output = model(**{name: value for name, value in inputs.items() if name not in ("index", "labels")})
        target = (inputs["labels"] if "labels" in inputs else self.targets[index.cpu()]).to(output.confidence)
        if self.args.loss_type == "mse":
            losses = (output.confidence - target).square()
        else:
            losses = binary_cross_entropy_with_logits(output.confidence_logits, target, reduction="none")
        if output.answer_nll is not None:
            losses = losses + self.args.gamma * output.answer_nll
        if output.penalty is not None and "labels" not in inputs:
            losses = losses + output.penalty / len(self.targets)
        counted = (index != FILLER).to(losses)
        # Gradients are averaged over processes, and the count covers them all.
        count = counted.sum() if num_items_in_batch is None else num_items_in_batch / self.args.world_size
        loss = (losses * counted).sum() / count
        return (loss, {"confidence": output.confidence}) if return_outputs else loss

    def training_step(self, model: Any, inputs: dict[str, Any], num_items_in_batch: Any = None) -> torch.Tensor:
        """As Trainer's. A batch that runs out of memory is taken in parts whose gradients add up to its own."""
        step = super().training_step
        if not self._splits:
            return step(model, inputs, num_items_in_batch)
        count = len(inputs["index"]) if num_items_in_batch is None else num_items_in_batch
        trained = [p for group in self.optimizer.param_groups for p in group["params"]]
        accumulated = [None if p.grad is None else p.grad.clone() for p in trained]

        def run(parts: list[dict[str, Any]]) -> Any:
            # A backward pass that failed has already added some of its gradients.
            for parameter, gradient in zip(trained, accumulated, strict=True):
                parameter.grad = None if gradient is None else gradient.clone()
            return sum(step(model, part, count) for part in parts)

        return self._split_training(run, inputs)

    def create_optimizer(self, model: Any = None) -> torch.optim.Optimizer:
        """As Trainer's, with a group for the head: at LoRA's rate it would learn nothing."""
        if self.optimizer is None:
            model = self.model if model is None else model
            head = list(self.head.parameters())
            adapter = [p for p in model.parameters() if p.requires_grad and all(p is not own for own in head)]
            groups = [{"params": adapter}] if adapter else []
            optimizer, options = self.optimizer_cls_and_kwargs or self.get_optimizer_cls_and_kwargs(self.args, model)
            self.optimizer: Any = optimizer(
                [*groups, {"params": head, "lr": self.args.head_learning_rate}],
                **{"weight_decay": self.args.weight_decay, **options},
            )
        return self.optimizer

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        is_name = isinstance(eval_dataset, str) and isinstance(self.eval_dataset, dict)
        if eval_dataset is None or is_name:
            return super().get_eval_dataloader(eval_dataset)
        # The stock method would hand back the loader of another data set if its workers persist.
        return super().get_test_dataloader(self._evaluation_dataset(eval_dataset))

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if not isinstance(test_dataset, CalibrationDataset):
            examples = self._examples(test_dataset)
            labels = [row.get("correct") for row in graded(examples.table)]
            test_dataset = CalibrationDataset(examples, self._reader, None if None in labels else labels)
        return super().get_test_dataloader(test_dataset)

    def evaluation_loop(self, *args: Any, **kwargs: Any) -> Any:
        # A run that resumes from a checkpoint skips the evaluation that followed it, and with it a loader's draws.
        with torch.random.fork_rng(devices=[]):
            return super().evaluation_loop(*args, **kwargs)

    def prediction_step(self, model: Any, inputs: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        step, rows = super().prediction_step, len(inputs["index"])

        def run(parts: list[dict[str, Any]]) -> Any:
            losses, *columns = zip(*(step(model, part, *args, **kwargs) for part in parts), strict=True)
            loss = sum(loss * len(part["index"]) for loss, part in zip(losses, parts, strict=True)) / rows
            return loss, *(None if column[0] is None else torch.cat(column) for column in columns)

        batch = {"labels": torch.zeros(rows), **inputs}
        found = self._split_prediction(run, batch) if self._splits else run([batch])
        return found if "labels" in inputs else (None, found[1], None)

    def training_confidence(self) -> np.ndarray:
        """The model's present confidence in each training row, gathered from all processes."""
        if self._reader is None and not self.is_fsdp_enabled:
            return self.head.predict(self.examples.features)
        found = []
        with evaluating(self.model_wrapped):
            for batch in self.get_test_dataloader(self.train_dataset):
                confidence = self.prediction_step(self.model_wrapped, batch, False)[1]
                found.append(self.accelerator.gather_for_metrics(confidence).cpu())
        return torch.cat(found).double().numpy()

    def _read_training_rows(self, data: Any) -> Table:
        return read_table(data)

    def _training_examples(self, examples: Examples) -> Examples:
        """The examples to train on, checked for what the stage needs."""
        return examples

    @abstractmethod
    def _first_targets(self) -> np.ndarray:
        """The targets of the first epoch."""

    def _targets_for(self, epoch: int) -> np.ndarray | None:
        """New targets for an epoch after the first, or None to keep them."""
        return None

    def _evaluation_labels(self, table: Table) -> list[Any]:
        table = graded(table)
        table.require("correct", hint="Evaluation needs `correct`, or gold `answers`, in every row.")
        return [row["correct"] for row in table]

    def _begin_epoch(self, epoch: int) -> None:
        self._sampler.epoch = epoch
        if epoch == self.targets_epoch:
            return  # Resumed in the middle of this epoch: its targets came with the checkpoint.
        targets = self._first_targets() if epoch == 0 else self._targets_for(epoch)
        self.targets_epoch = epoch
        if targets is not None:
            self.targets = torch.tensor(targets, dtype=torch.float32)
            # Once LoRA has moved, the stored features are no longer the model's.
            if epoch > 0 and self.args.solve_head and self._reader is None and not self.is_fsdp_enabled:
                solve_weights(self.head, self.examples.features, targets)

    def _run_epoch(self, *args: Any, **kwargs: Any) -> None:
        # Resumed from a last checkpoint that lies within an epoch, Trainer would take one step too many.
        if self.state.global_step < self.state.max_steps:
            super()._run_epoch(*args, **kwargs)

    def _prepare_head(self) -> None:
        head, args, examples = self.head, self.args, self.examples
        standardise_on(head, examples.features)
        if head.config.kind == "linear":
            head.prior_scale.copy_(args.penalties.prior_scale(head))
        if args.solve_head:
            solve_weights(head, examples.features, self.targets.double().numpy())
        head.config.training = {
            "stage": self.stage,
            "rows": len(examples),
            "domains": [Path(source).name if Path(source).exists() else source for source in examples.table.sources],
            "longest_answer": int(examples.lengths.max()),
            "settings": args.method_settings(),
        }

    def _examples(self, data: Any) -> Examples:
        if isinstance(data, Examples):
            return data
        work_folder = Path(self.args.output_dir, WORK_FOLDER)
        return featurise(self.model, read_table(data), work_folder, self.args.inference_batch_size)

    def _evaluation_dataset(self, data: Any) -> Any:
        if data is None or isinstance(data, CalibrationDataset):
            return data
        if isinstance(data, dict):
            return {name: self._evaluation_dataset(part) for name, part in data.items()}
        examples = self._examples(data)
        return CalibrationDataset(examples, self._reader, self._evaluation_labels(examples.table))

    def _metrics(self, prediction: EvalPrediction) -> dict[str, float]:
        figures: dict[str, float] = {}
        if np.isin(prediction.label_ids, (0, 1)).all():
            found = calibration_metrics(prediction.predictions, prediction.label_ids, self.args.n_bins)
            figures = {name: found[name] for name in ("accuracy", "ece", "brier", "auroc") if found[name] is not None}
        return {**figures, **(self._extra_metrics(prediction) if self._extra_metrics else {})}

    def _get_train_sampler(self, train_dataset: Any = None) -> EpochSampler:
        return self._sampler

    def _get_eval_sampler(self, eval_dataset: Any) -> torch.utils.data.Sampler:
        return torch.utils.data.SequentialSampler(eval_dataset)

    def _get_collator_with_removed_columns(self, data_collator: Any, description: str | None = None) -> Any:
        return data_collator

    def _get_num_items_in_batch(self, batch_samples: list[dict[str, Any]], device: torch.device) -> torch.Tensor:
        count = torch.tensor(sum(int((batch["index"] != FILLER).sum()) for batch in batch_samples), device=device)
        return self.accelerator.reduce(count, "sum")
