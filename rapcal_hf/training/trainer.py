"""What the two trainers share: the data, the loss, the optimiser, the evaluation and the checkpoints."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, TypeAlias, cast

import numpy as np
import torch
from accelerate import DistributedType
from huggingface_hub import CommitInfo
from peft import PeftConfig
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.utils.data import DataLoader
from transformers import EvalPrediction, PreTrainedTokenizerBase, Trainer
from transformers.trainer_utils import EvalLoopOutput, IntervalStrategy, TrainOutput

from rapcal_hf.backends.architecture import evaluating
from rapcal_hf.calibration.accuracy_estimate import atc_threshold
from rapcal_hf.core.store import WORK_FOLDER
from rapcal_hf.data import Data, Table, read_table
from rapcal_hf.errors import InputError
from rapcal_hf.evaluation import calibration_metrics
from rapcal_hf.heads.config import HeadConfig
from rapcal_hf.heads.edits import check_output_dir
from rapcal_hf.heads.fitting import Penalties, solve_weights, standardise_on
from rapcal_hf.heads.head import CalibrationHead, Tensors
from rapcal_hf.heads.hub import hub_errors
from rapcal_hf.heads.records import record_traffic
from rapcal_hf.heads.storage import read_config
from rapcal_hf.heads.task_of import checked_task
from rapcal_hf.modeling.model import CalibratedCausalLM
from rapcal_hf.modeling.opening import Model, ModelLike
from rapcal_hf.scoring.choice import ChoiceScorer
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.tasks import Task
from rapcal_hf.tasks.labelling import span_labels, with_labels
from rapcal_hf.training import checkpoints, held_out
from rapcal_hf.training.batches import FILLER, Batch, CalibrationDataset, EpochSampler, collate, keeping_every_row
from rapcal_hf.training.callbacks import EpochTargetsCallback
from rapcal_hf.training.config import LOGGED_METRICS, CalibrationConfig
from rapcal_hf.training.examples import Examples, featurise
from rapcal_hf.training.fallback import ood_confidence
from rapcal_hf.training.labels import with_answers
from rapcal_hf.training.sharding import keep_head_whole
from rapcal_hf.training.splitting import BatchSplitter, Prediction
from rapcal_hf.training.start import with_new_head
from rapcal_hf.training.uploads import Uploader

Rows: TypeAlias = Data | Examples


class CalibrationTrainer(Trainer, ABC):
    """Trains a new head, and optionally a LoRA, toward one target for each row. Subclasses define the targets.

    A checkpoint holds the head, its LoRA and the targets, never the backbone or a pickle of the arguments.

    Args:
        model: A `CalibratedCausalLM`, a backbone, the id of either, a `Backend`, or a `CalibrationHead` that has
            no backbone. Its active head is replaced.
        args: The trainer's own config class.
        train_dataset: Rows in any form that `rapcal_hf.data.read_table` takes.
        eval_dataset: Labelled rows, or a dictionary of such. Evaluation logs their ECE, Brier score and AUROC.
            The head keeps the last set that it was evaluated on as its held-out rows, and its card has the metrics.
        processing_class: The tokenizer, if `model` is a backbone or an id.
        compute_metrics: Gets confidences as `predictions` and labels as `label_ids`; adds to the metrics.
        peft_config: An adapter to train too. Without one the backbone is frozen and runs once for each row.
        **kwargs: `callbacks`, `optimizers` and the rest of `Trainer`'s arguments.

    Attributes:
        targets: Each training span's target in the current epoch.
        force: Whether saving may replace a card or held-out rows that were edited, also on the Hub.
        run_record: What a command stores in each checkpoint, to recognise it on resuming.
    """

    config_class: ClassVar[type[CalibrationConfig]]
    stage: ClassVar[str]
    # With `get_batch_samples` and `compute_loss`, this makes accumulation equal the larger batch.
    loss_is_scaled_for_ga = True
    optimizer: torch.optim.Optimizer | None
    force = False
    run_record: dict[str, object] | None = None
    train_dataset: CalibrationDataset
    eval_dataset: Any  # One `CalibrationDataset`, a dictionary of them, or None.

    def __init__(
        self,
        model: ModelLike,
        args: CalibrationConfig | None = None,
        *,
        train_dataset: Rows,
        eval_dataset: Rows | dict[str, Rows] | None = None,
        processing_class: PreTrainedTokenizerBase | None = None,
        compute_metrics: Callable[[EvalPrediction], dict[str, float]] | None = None,
        peft_config: PeftConfig | None = None,
        **kwargs: object,
    ) -> None:
        self.args = args = self.config_class() if args is None else args
        if not isinstance(args, self.config_class):
            raise InputError(f"Expected args of type {self.config_class.__name__}, found {type(args).__name__}.")
        if eval_dataset is None and (args.eval_strategy != IntervalStrategy.NO or args.eval_on_start):
            raise InputError(
                "eval_strategy and eval_on_start need rows to evaluate on: an `eval_dataset`, or those that "
                "`rapcal fit` holds out. Leave the setting out."
            )
        rows = train_dataset
        if not isinstance(rows, Examples):
            rows = with_answers(read_table(rows))
            measured = list(eval_dataset.values()) if isinstance(eval_dataset, dict) else [eval_dataset]
            check_output_dir(Path(args.output_dir), [rows, *measured])
            rows = self._training_rows(rows, checked_task(model, cast(dict, args.model_init_kwargs or {}), rows))
        if isinstance(rows, Examples) and isinstance(model, HeadScorer) and not model.head.is_trained:
            self._scorer = model  # The examples have been read for this head.
        else:
            table = rows.table if isinstance(rows, Examples) else rows
            self._scorer = with_new_head(model, args, peft_config, processing_class, table)
        if isinstance(self._scorer, ChoiceScorer):
            raise InputError(
                f"A `{self._scorer.task.name}` head is solved exactly, with no trainer: use rapcal_hf.workflows.fit "
                "or adapt."
            )
        # Trainer replaces `model` by a wrapper under FSDP.
        self._unwrapped = cast(Model, self._scorer.model)
        if self._unwrapped is self.head and (args.activation_checkpointing or args.neftune_noise_alpha):
            raise InputError("activation_checkpointing and neftune_noise_alpha need a backbone, and there is none.")
        # With a frozen backbone this is None, and batches hold features in place of tokens.
        self._lora_model = None if peft_config is None else cast(CalibratedCausalLM, self._unwrapped)
        self._extra_metrics, self._uploader = compute_metrics, Uploader(args)
        self.examples = self._training_examples(self._examples(rows).valid(self.head))
        self.first_targets = self._first_targets()
        self.targets, self.targets_epoch = torch.tensor(self.first_targets, dtype=torch.float32), -1
        self.head.begin_training(self.stage, self.examples.by_span, settings=args.method_settings())
        self.head.config.training["longest_answer"] = int(self.examples.lengths.max())
        standardise_on(self.head, self.examples.features)
        self._needs_start = self.head.config.kind == "linear"
        super().__init__(
            self._unwrapped,
            args,
            data_collator=collate,
            train_dataset=CalibrationDataset(self.examples, self._lora_model),
            eval_dataset=self._evaluation_dataset(eval_dataset),
            compute_metrics=self._metrics,
            **kwargs,
        )
        self._measures = not isinstance(eval_dataset, Examples)  # A workflow measures the head itself.
        self.label_names = ["labels"]
        self._splitter = BatchSplitter(enabled=self.accelerator.distributed_type == DistributedType.NO)
        self._sampler = EpochSampler(len(self.targets), args)
        self.add_callback(EpochTargetsCallback(self._begin_epoch))
        self.add_callback(self._uploader)
        if self.is_fsdp_enabled:
            keep_head_whole(self.model, self.head, self.accelerator)

    @property
    def head(self) -> CalibrationHead:
        """The head that is being trained."""
        return self._scorer.head

    # ---- What a stage defines

    @abstractmethod
    def _training_rows(self, table: Table, task: Task) -> Table:
        """The rows to train on, checked before any of them is answered."""

    @abstractmethod
    def _training_examples(self, examples: Examples) -> Examples:
        """The examples to train on, checked for what the stage needs."""

    @abstractmethod
    def _first_targets(self) -> np.ndarray:
        """Each span's target in the first epoch."""

    def _targets_for(self, epoch: int) -> np.ndarray | None:
        """New targets for an epoch after the first, or None to keep them."""
        return None

    @abstractmethod
    def _start_linear_head(self) -> None:
        """Set a linear head's penalties and first weights."""

    @abstractmethod
    def _learn_dependence(self) -> None:
        """Set how the trained head combines the confidences of a reply's spans."""

    def _with_evaluation_labels(self, examples: Examples) -> tuple[Examples, np.ndarray]:
        return examples, span_labels(examples.table, self.head.task)

    # ---- Training

    def train(
        self,
        resume_from_checkpoint: str | os.PathLike[str] | bool | None = None,
        trial: object = None,
        ignore_keys_for_eval: list[str] | None = None,
    ) -> TrainOutput:
        """Train as `Trainer` does. A linear head starts at its exact fit if `solve_head` is set.

        The head then records its ATC threshold, which lets it serve as a source.

        Args:
            resume_from_checkpoint: A checkpoint, or True for the last complete one.
            trial: As in `Trainer.train`.
            ignore_keys_for_eval: As in `Trainer.train`.
        """
        checkpoint = resume_from_checkpoint
        if checkpoint is True and (checkpoint := checkpoints.last_whole_checkpoint(self.args.output_dir)) is None:
            raise InputError(f"There is no whole checkpoint to resume from in {self.args.output_dir}.")
        self._start_head()
        held_out.forget(self.head)
        self.targets_epoch = -1
        if checkpoint:
            self.targets, self.targets_epoch = checkpoints.read_targets(Path(str(checkpoint)), len(self.targets))
            self._read_as(read_config(Path(str(checkpoint))))
        output = super().train(str(checkpoint) if checkpoint else None, trial, ignore_keys_for_eval)
        if self._lora_model is not None:
            gathered = self._gathered_weights()
            if gathered is None or self.args.should_save:  # Only that process is given them.
                self._lora_model.update_fingerprint(gathered)
        if self.head.task.spans_depend:
            self._learn_dependence()
        self._record_training(self.training_confidence())
        last = [*self.eval_dataset.values()][-1] if isinstance(self.eval_dataset, dict) else self.eval_dataset
        if self._measures and last is not None:
            self._measure(last, self._confidence(last))
        return output

    def _record_training(self, confidence: np.ndarray) -> None:
        # The threshold is for a target's rows, so it is taken on the scale that they get.
        as_target = confidence if self.head.fallback is None else ood_confidence(self.head, self.examples.features)
        self.head.config.training["atc_threshold"] = atc_threshold(as_target, float(self.first_targets.mean()))
        scored = self.examples.scored(self.head, confidence)
        record_traffic(self.head.config, Table.concat([scored, *self.examples.skipped]))

    def compute_loss(
        self,
        model: nn.Module,
        inputs: Batch,
        return_outputs: bool = False,
        num_items_in_batch: torch.Tensor | int | None = None,
    ) -> torch.Tensor | tuple[torch.Tensor, dict[str, torch.Tensor]]:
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

    def get_batch_samples(
        self, epoch_iterator: Iterator[Batch], num_batches: int, device: torch.device
    ) -> tuple[list[Batch], torch.Tensor]:
        """The batches of one update, and the number of real rows in them on all processes."""
        # Resumed from a last checkpoint that lies within an epoch, Trainer would take one step too many.
        is_finished = self.state.global_step >= self.state.max_steps
        batches, _ = super().get_batch_samples(epoch_iterator, 0 if is_finished else num_batches, device)
        count = torch.tensor(sum(int((batch["index"] != FILLER).sum()) for batch in batches), device=device)
        return batches, self.accelerator.reduce(count, "sum")

    def training_step(
        self, model: nn.Module, inputs: Batch, num_items_in_batch: torch.Tensor | int | None = None
    ) -> torch.Tensor:
        """As Trainer's. A batch that runs out of memory is split into parts whose gradients add up to its own."""
        count = len(inputs["index"]) if num_items_in_batch is None else num_items_in_batch
        trained = [parameter for group in self.create_optimizer().param_groups for parameter in group["params"]]
        return self._splitter.train(partial(super().training_step, model, num_items_in_batch=count), inputs, trained)

    def create_optimizer(self, model: nn.Module | None = None) -> torch.optim.Optimizer:
        """As Trainer's, with a group for the head: at LoRA's rate it would learn nothing."""
        if self.optimizer is None:
            model = self.model if model is None else model
            head = list(self.head.parameters())
            adapter = [p for p in model.parameters() if p.requires_grad and all(p is not own for own in head)]
            groups = [{"params": adapter}] if adapter else []
            optimizer, options = self.optimizer_cls_and_kwargs or self.get_optimizer_cls_and_kwargs(self.args, model)
            self.optimizer = optimizer(
                [*groups, {"params": head, "lr": 0.0 if self._is_head_final() else self.args.head_learning_rate}],
                **{"weight_decay": self.args.weight_decay, **options},
            )
        return self.optimizer

    def _is_head_final(self) -> bool:
        """Whether steps would only spoil the head. Through a fallback, they would grow its weights to undo that."""
        return self.head.fallback is not None

    def _start_head(self) -> None:
        """Give a linear head its starting weights, once, before it is first trained, evaluated or saved."""
        if self._needs_start:
            self._start_linear_head()
        self._needs_start = False

    def _start_with(self, penalties: Penalties) -> None:
        head = self.head
        head.prior_scale.copy_(penalties.prior_scale(head))
        used = {"l2_statistics": penalties.statistics, "l2_states": penalties.states}
        head.config.training["settings"] |= {name: float(f"{value:.4g}") for name, value in used.items()}
        if self.args.solve_head:
            solve_weights(head, self.examples.features, self.targets.double().numpy())

    def _read_as(self, stored: HeadConfig) -> None:
        """Adopt a checkpoint's features. One from an earlier release has other statistics than a new head."""
        config = self.head.config
        self.head.set_fallback(stored.fallback_directions)
        config.shift, config.temperature = stored.shift, stored.temperature
        if (stored.statistics, stored.text_statistics) == (tuple(config.statistics), tuple(config.text_statistics)):
            return
        if stored.n_features != config.n_features:
            raise InputError("The checkpoint is of a head with other features. Resume the same run, or start again.")
        config.statistics, config.text_statistics = stored.statistics, stored.text_statistics
        config.training["settings"] = stored.training["settings"]

        def read_again(data: CalibrationDataset) -> CalibrationDataset:
            examples = replace(data.examples, features=self._examples(data.examples.table).features)
            return CalibrationDataset(examples, self._lora_model, data.labels)

        self.train_dataset = read_again(self.train_dataset)
        self.examples, measured = self.train_dataset.examples, self.eval_dataset
        if isinstance(measured, dict):
            self.eval_dataset = {name: read_again(part) for name, part in measured.items()}
        elif measured is not None:
            self.eval_dataset = read_again(measured)

    def _begin_epoch(self, epoch: int) -> None:
        self._sampler.epoch = epoch
        if epoch == self.targets_epoch:
            return  # Resumed in the middle of this epoch: its targets came with the checkpoint.
        targets = self.first_targets if epoch == 0 else self._targets_for(epoch)
        self.targets_epoch = epoch
        if targets is None:
            return
        self.targets = torch.tensor(targets, dtype=torch.float32)
        # Once LoRA has moved, the stored features are no longer the model's.
        if epoch > 0 and self.args.solve_head and self._lora_model is None:
            if self.is_deepspeed_enabled:
                raise InputError(
                    "DeepSpeed's own copy of the weights would overwrite the head that each EM cycle solves. A "
                    "frozen backbone gives it nothing to shard: launch without it, or set solve_head to false."
                )
            solve_weights(self.head, self.examples.features, targets)

    # ---- Evaluation

    def training_confidence(self) -> np.ndarray:
        """The model's current confidence in each training row, gathered from all processes."""
        return self._confidence(self.train_dataset)

    def _confidence(self, data: CalibrationDataset) -> np.ndarray:
        if self._lora_model is None:
            return self.head.predict(data.examples.features)
        found = []
        with evaluating(self.model_wrapped):
            for batch in self.get_test_dataloader(data):
                confidence = self.prediction_step(self.model_wrapped, batch)[1]
                found.append(self.accelerator.gather_for_metrics(confidence).cpu())
        return torch.cat(found).double().numpy()

    def get_eval_dataloader(self, eval_dataset: Rows | CalibrationDataset | None = None) -> DataLoader:
        """As Trainer's, for labelled rows in any form."""
        is_name = isinstance(eval_dataset, str) and isinstance(self.eval_dataset, dict)
        with keeping_every_row(self.args):
            if eval_dataset is None or is_name:
                return super().get_eval_dataloader(eval_dataset)
            # The stock method would hand back the loader of another dataset if its workers persist.
            return super().get_test_dataloader(self._evaluation_dataset(eval_dataset))

    def get_test_dataloader(self, test_dataset: Rows | CalibrationDataset) -> DataLoader:
        """As Trainer's, for rows in any form, with or without labels."""
        if not isinstance(test_dataset, CalibrationDataset):
            examples = self._examples(test_dataset)
            labels = span_labels(examples.table, self.head.task)
            test_dataset = CalibrationDataset(examples, self._lora_model, None if np.isnan(labels).any() else labels)
        with keeping_every_row(self.args):
            return super().get_test_dataloader(test_dataset)

    def evaluation_loop(
        self, dataloader: DataLoader, description: str, *args: object, **kwargs: object
    ) -> EvalLoopOutput:
        """As Trainer's, but it leaves the random generator as it was, and the head records an evaluation."""
        self._start_head()
        # A run that resumes from a checkpoint skips the evaluation that followed it, and with it a loader's draws.
        with torch.random.fork_rng(devices=[]):
            output = super().evaluation_loop(dataloader, description, *args, **kwargs)
        if self._measures and description == "Evaluation" and not self.is_in_train:
            self._measure(cast(CalibrationDataset, dataloader.dataset), output.predictions)
        return output

    @property
    def epochs_compared(self) -> int:
        """How many evaluations the best model was chosen among."""
        logged = (entry for entry in self.state.log_history if any(key.startswith("eval_") for key in entry))
        return len({entry["step"] for entry in logged}) if self.args.load_best_model_at_end else 1

    def _measure(self, data: CalibrationDataset, confidence: np.ndarray) -> None:
        held_out.measure(
            self.head, data.examples.scored(self.head, confidence), self.epochs_compared, self.args.n_bins
        )

    def prediction_step(
        self, model: nn.Module, inputs: Batch, prediction_loss_only: bool = False, ignore_keys: list[str] | None = None
    ) -> Prediction:
        """As Trainer's: the loss, the confidences and the labels. A batch that runs out of memory is split."""
        options = {"prediction_loss_only": prediction_loss_only, "ignore_keys": ignore_keys}
        # Without labels Trainer would hand the model the whole batch, and not go through `compute_loss`.
        batch = {"labels": torch.zeros(len(inputs["index"])), **inputs}
        found = self._splitter.predict(partial(super().prediction_step, model, **options), batch)
        return found if "labels" in inputs else (None, found[1], None)

    def _examples(self, data: Rows) -> Examples:
        """The rows with their features and labels. `Examples` are assumed to be graded already."""
        if isinstance(data, Examples):
            return data
        read = featurise(self._scorer, read_table(data), Path(self.args.output_dir, WORK_FOLDER), self.args.decoding)
        return read.with_rows(with_labels(read.table, self.head.task))

    def _evaluation_dataset(
        self, data: Rows | CalibrationDataset | dict[str, Rows] | None
    ) -> CalibrationDataset | dict[str, object] | None:
        if data is None or isinstance(data, CalibrationDataset):
            return data
        if isinstance(data, dict):
            return {name: self._evaluation_dataset(part) for name, part in data.items()}
        examples, labels = self._with_evaluation_labels(self._examples(data))
        if (unknown := np.isnan(labels)).any() and not isinstance(data, Examples):
            raise InputError(
                f"{examples.by_span.where(unknown.argmax())} has no `correct`. Evaluation needs `correct`, or gold "
                "`answers`, for every span of every row."
            )
        return CalibrationDataset(examples, self._lora_model, labels)

    def _metrics(self, prediction: EvalPrediction) -> dict[str, float]:
        metrics: dict[str, float] = {}
        if np.isin(prediction.label_ids, (0, 1)).all():
            found = calibration_metrics(prediction.predictions, prediction.label_ids, self.args.n_bins)
            metrics = {name: value for name in LOGGED_METRICS if (value := found[name]) is not None}
        return {**metrics, **(self._extra_metrics(prediction) if self._extra_metrics else {})}

    # ---- Saving and sharing

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Save the head and its LoRA. Trainer's own would also pickle the arguments, Hub token included."""
        self._start_head()
        folder = Path(output_dir or self.args.output_dir)
        state_dict = self._gathered_weights()
        if self.args.should_save:
            # Trainer begins each checkpoint with this call.
            if _internal_call and output_dir is not None:
                checkpoints.begin_checkpoint(folder, self.targets, self.targets_epoch, self.run_record)
            self._unwrapped.save_pretrained(folder, state_dict=state_dict, force=self.force)
        if self.args.push_to_hub and not _internal_call:
            self.push_to_hub("Model save")

    def _gathered_weights(self) -> Tensors | None:
        """All weights of a sharded model. Every process must call it."""
        is_sharded = self.is_fsdp_enabled or self.is_deepspeed_enabled
        return self.accelerator.get_state_dict(self.model_wrapped) or {} if is_sharded else None

    def create_model_card(self, **card: object) -> None:
        """Save the head with its model card, and add `language`, `license`, `tags` or `dataset_name`."""
        self.save_model(_internal_call=True)
        if self.args.should_save:
            self._uploader.describe(card)

    def init_hf_repo(self, token: str | None = None, private: bool | None = None) -> None:
        """As Trainer's. A `hub_strategy` that would upload checkpoints is rejected."""
        self._uploader.check_strategy()
        with hub_errors(self.args.hub_model_id or Path(self.args.output_dir).absolute().name):
            asked = self.args.hub_private_repo if private is None else private
            super().init_hf_repo(token=token, private=asked is not False)
        self._uploader.private = asked

    def push_to_hub(
        self,
        commit_message: str | None = "End of training",
        blocking: bool = True,
        token: str | None = None,
        revision: str | None = None,
        private: bool | None = None,
        **card: object,
    ) -> CommitInfo | Future[CommitInfo] | None:
        """Save in `output_dir`, and upload to `hub_model_id`. Every process calls it, and the main one uploads.

        Returns the commit, or a future of it without `blocking`. `card` takes `language`, `license`, `tags` and
        `dataset_name`.
        """
        self.callback_handler.on_push_begin(self.args, self.state, self.control)
        self.save_model(_internal_call=True)
        if not self.is_world_process_zero():
            return None
        if self.hub_model_id is None:
            self.init_hf_repo(token=token, private=private)
        options = {"commit_message": commit_message, "token": token, "revision": revision, "force": self.force}
        return self._uploader.upload(self.args.output_dir, self.hub_model_id, card, blocking=blocking, **options)

    # ---- Private methods of Trainer. tests/training/test_trainer_contract.py fails if one of them changes.

    def _get_train_sampler(self, train_dataset: CalibrationDataset | None = None) -> EpochSampler:
        return self._sampler

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: nn.Module | None = None) -> None:
        if self.is_fsdp_enabled:
            super()._load_from_checkpoint(resume_from_checkpoint, model)
        else:
            self._unwrapped.load_weights(Path(resume_from_checkpoint))

    def _load_best_model(self) -> None:
        if self.is_fsdp_enabled or self.is_deepspeed_enabled:
            super()._load_best_model()
        else:
            self.accelerator.wait_for_everyone()
            self._unwrapped.load_weights(Path(self.state.best_model_checkpoint))
            self.accelerator.wait_for_everyone()

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        if self.is_world_process_zero() and self._uploader.wants_checkpoint:
            self.callback_handler.on_push_begin(self.args, self.state, self.control)
            message = f"Training in progress, step {self.state.global_step}"
            self._uploader.upload(checkpoint_folder, self.hub_model_id, {}, commit_message=message, force=self.force)
