"""The calibration head: features in, the logit of being correct out."""

import copy
import logging
import os
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, repeat
from pathlib import Path
from typing import TypeAlias, Unpack

import numpy as np
import torch
from safetensors.torch import save_file
from torch import nn
from transformers.utils import ModelOutput

from rapcal_hf.core.flags import meaning_of
from rapcal_hf.core.keys import digest_of
from rapcal_hf.core.passages import EMPTY_CONTEXT
from rapcal_hf.core.reasoning import final_answer
from rapcal_hf.core.span import Span, WholeSpan, span_column
from rapcal_hf.core.trace import TRACE_COLUMNS, Trace
from rapcal_hf.data import Data, Row, Table, read_table
from rapcal_hf.data.labels import without_labels
from rapcal_hf.data.plain import has_flag
from rapcal_hf.data.scores import with_confidence
from rapcal_hf.errors import HeadError, InputError
from rapcal_hf.heads import storage
from rapcal_hf.heads.card import write_card
from rapcal_hf.heads.config import HeadConfig, warn_if_outdated
from rapcal_hf.heads.dependence import N_WEIGHTS, joint_confidence
from rapcal_hf.heads.edits import saving_head
from rapcal_hf.heads.fallback import Fallback
from rapcal_hf.heads.fingerprint import fingerprint_of
from rapcal_hf.heads.hub import PushToHubMixin
from rapcal_hf.heads.records import TrainingRecord
from rapcal_hf.heads.scope import WEAK_HEAD, is_weak, scope_flags, scripts_of
from rapcal_hf.heads.verdict import Verdict, read_verdict
from rapcal_hf.readers.columns import traces_in_column
from rapcal_hf.readers.pretrained import NO_CONTEXT
from rapcal_hf.readers.reader import Reader, open_reader
from rapcal_hf.readers.task_statistics import TextReader, TraceReader
from rapcal_hf.readers.tokens import TOKEN_STATISTICS, Readings, bounded_parts
from rapcal_hf.tasks import Task

logger = logging.getLogger(__name__)
# `(spans, n_features)`. An array may lie on disk.
Features: TypeAlias = torch.Tensor | np.ndarray
Tensors: TypeAlias = Mapping[str, torch.Tensor]
# A feature further out than this many standard deviations counts as this many.
_CLIP = 6.0


@dataclass
class CalibratedOutput(ModelOutput):
    """The result of `forward`.

    Attributes:
        confidence: `(rows,)`, the probability that each answer is correct.
        confidence_logits: `(rows,)`, its logit.
        answer_nll: `(rows,)`, the negative log-likelihood of each answer and its end, if the backbone ran.
        penalty: The head's L2 term, for all training rows together.
        logits: The backbone's own output, only for a call that marks no answer.
    """

    confidence: torch.Tensor | None = None
    confidence_logits: torch.Tensor | None = None
    answer_nll: torch.Tensor | None = None
    penalty: torch.Tensor | None = None
    logits: torch.Tensor | None = None


class CalibrationHead(PushToHubMixin, nn.Module):
    """Maps an answer's features to its probability of being correct, always in float32.

    A `linear` head adds a linear term to its first statistic, the logit of a likelihood, so that untrained or
    strongly regularised it gives that likelihood. An `mlp` head is RAPCal's: two layers on the answer's mean state.
    Either may carry a linear `correction` from `recalibrate`.

    >>> head = CalibrationHead(HeadConfig.without_backbone("raw_confidence"))
    >>> [round(value, 3) for value in head.score([{"raw_confidence": 0.75}])]
    [0.75]
    """

    mean: torch.Tensor
    spread: torch.Tensor
    prior_scale: torch.Tensor
    correction: torch.Tensor
    dependence: torch.Tensor

    def __init__(self, config: HeadConfig) -> None:
        super().__init__()
        self.config, self.task = config, Task.named(config.task, **config.task_settings)
        self.record = TrainingRecord(columns=self.task.input_columns)
        self._stored_readers = list(map(open_reader, config.readers))
        self.name_or_path: str | None = None
        # The digest of the adapter that it was loaded with, if its fingerprint does not cover that one.
        self.uncovered_adapter: str | None = None
        self._warned_of: set[str] = set()
        size = config.n_features
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("spread", torch.ones(size))
        # The last entry of each vector below belongs to the intercept.
        self.register_buffer("correction", torch.zeros(size + 1))
        if self.task.spans_depend:
            self.register_buffer("dependence", torch.zeros(N_WEIGHTS))
        if config.kind == "mlp":
            states, width = size - config.n_statistics, config.hidden_width
            self.mlp = nn.Sequential(nn.Linear(states, width), nn.ReLU(), nn.Linear(width, 1))
        else:
            # Weights are kept in units of their prior, so that one penalty and one learning rate suit all.
            self.register_buffer("prior_scale", torch.ones(size + 1))
            self.weight = nn.Parameter(torch.zeros(size + 1))
        self.set_fallback(config.fallback_directions)

    @property
    def task(self) -> Task:
        return self._task

    @task.setter
    def task(self, task: Task) -> None:
        self._task = task
        if self.config.prompt is not None and self.config.prompt.instruction != task.instruction:
            self._task = copy.copy(task)  # Another head may hold it too.
            self._task.instruction = self.config.prompt.instruction

    @property
    def scripts(self) -> list[str]:
        """The scripts that it was trained on. An older head recorded none, but may have its held-out rows."""
        training = self.config.training
        return training.get("scripts", ["Latn"] if training.get("bundled") else None) or self.record.scripts

    @property
    def is_trained(self) -> bool:
        return bool(self.config.training)

    @property
    def readers(self) -> list[Reader]:
        """What computes the features between its token statistics and its states."""
        config = self.config
        return [TextReader(config.text_statistics), TraceReader(config.trace_statistics), *self._stored_readers]

    @property
    def has_only_readers(self) -> bool:
        """Whether it reads no language model and no probabilities, and so knows a reply only by its text."""
        return self.config.reads == "prediction"

    @property
    def expects_context(self) -> bool:
        """False if it holds a ready head that none of its training rows had the context for."""
        return not self.config.pretrained or bool(self.mean[self.config.all_statistics.index(NO_CONTEXT)] < 1)

    @property
    def fingerprint(self) -> str:
        """The hash that scored rows record as `scored_by`. Saving or uploading the head does not change it."""
        return fingerprint_of(self.config, {name: t.float().cpu().numpy() for name, t in self.state_dict().items()})

    @property
    def verdict(self) -> Verdict | None:
        """`calibrate`'s summary of this head. None if it was trained otherwise, or has changed since."""
        return read_verdict(self.config.training, self.fingerprint, self.name_or_path)

    def begin_training(self, stage: str, rows: Table, **details: object) -> None:
        """Record what it is about to be trained on: one row for each span."""
        self.config.training = {
            "stage": stage,
            "rows": len(rows),
            "domains": [Path(source).name if Path(source).exists() else source for source in rows.sources],
            "conversations": sum(bool(row.get("messages")) for row in rows),
            "scripts": scripts_of(rows),
            **details,
        }
        self.record.umask |= rows.umask

    def widen_scope(self, rows: Table, tokens: int = 0) -> None:
        """Record that it is corrected on these rows, whose spans have up to `tokens`. Their like is not flagged."""
        training = self.config.training
        training["scripts"] = sorted({*self.scripts, *scripts_of(rows)})
        if longest := training.get("longest_answer"):
            training["longest_answer"] = max(longest, tokens)
        # Apart from `conversations`, which decides how a server asks its questions.
        if any(row.get("messages") for row in rows):
            training["recalibrated_on_conversations"] = True

    def set_fallback(self, n_directions: int | None) -> None:
        """Give the head a new `Fallback` that changes nothing until it is fitted, or with None remove it."""
        config = self.config
        config.fallback_directions, sizes = n_directions, (config.n_statistics, config.n_features)
        self.fallback = None if n_directions is None else Fallback(n_directions, *sizes).to(self.mean.device)

    def set_task_settings(self, **settings: object) -> None:
        """Set the default `choices` or `schema`, for rows that have none of their own."""
        if settings:  # Otherwise the task stays, with any pydantic class that its schema came from.
            self.task = Task.named(self.config.task, **{**self.config.task_settings, **settings})
            self.config.task_settings = dict(self.task.settings)

    def reply_confidence(self, confidences: Sequence[float]) -> float:
        """The probability that a whole reply is correct, from those of its spans."""
        if self.task.spans_depend:
            return joint_confidence(confidences, self.dependence.tolist())
        return self.task.reply_confidence(confidences)

    def forward(self, features: torch.Tensor) -> CalibratedOutput:
        # In bfloat16 a sigmoid has a few dozen values above 0.9, which would tie the ranking.
        with torch.autocast(self.mean.device.type, enabled=False):
            features = features.to(self.mean)
            design = self.standardise(features)
            if self.config.kind == "mlp":
                logits, penalty = self._through_mlp(features[:, self.config.n_statistics :]), None
            else:
                logits = features[:, self.config.start] + design @ (self.weight * self.prior_scale)
                penalty = self.weight.square().sum() / 2
            if self.fallback is not None:
                logits = self.fallback(logits, features, design)
            logits = (logits + self.config.shift) / self.config.temperature + design @ self.correction
            return CalibratedOutput(confidence=logits.sigmoid(), confidence_logits=logits, penalty=penalty)

    def standardise(self, features: torch.Tensor) -> torch.Tensor:
        """Features in units of the training rows' spread, and a column of ones."""
        scaled = ((features.to(self.mean) - self.mean) / self.spread).clamp(-_CLIP, _CLIP)
        return nn.functional.pad(scaled, (0, 1), value=1.0)

    def features(
        self, readings: Readings, from_text: torch.Tensor, layers: Sequence[int] | None = None
    ) -> torch.Tensor:
        """`(spans, n_features)`, with gradients.

        `from_text` has the features of the head's `readers`. `layers` are those that `readings` holds, by default the
        head's.
        """
        if not self.config.n_statistics:
            raise HeadError(
                f"A `{self.task.name}` head on `{self.config.reads}` has no features. Give a language model as "
                "--model, or rows with `token_probs` or `raw_confidence`."
            )
        columns = [TOKEN_STATISTICS[name](readings) for name in self.config.statistics]
        names, weighted = self.config.all_statistics[len(columns) :], self.task.weighted_by_likelihood
        for name, column in zip(names, from_text.to(readings.tokens).unbind(1), strict=True):
            columns.append(column * readings.log_likelihood.exp() if name in weighted else column)
        states = [readings.states[:, list(layers or [own]).index(own)] for own in self.config.layers]
        return torch.cat([torch.stack(columns, dim=1), *states], dim=1)

    def text_statistics(self, rows: Sequence[Row], predictions: Sequence[str]) -> torch.Tensor:
        """The features that are computed from text alone, for one text of each row."""
        traces = [Trace.from_probabilities(text, [WholeSpan.of(text, 0, len(text))], []) for text in predictions]
        return self._read([TextReader(self.config.text_statistics)], rows, traces)

    def features_of_traces(
        self, rows: Sequence[Row], traces: Sequence[Trace], layers: Sequence[int] | None = None
    ) -> torch.Tensor:
        """`(spans, n_features)`, for each span of each row's trace."""
        parts = [(rows[part], traces[part]) for part in bounded_parts(traces)]
        return torch.cat([self.features(Readings.of(t), self._read(self.readers, r, t), layers) for r, t in parts])

    def flags(self, row: Row, reply: str) -> list[str]:
        """What its task and its readers have to say about a reply, such as `refused` or `empty_context`."""
        of_readers = (reader.flags(without_labels(row), reply, self.task) for reader in self._stored_readers)
        return list(dict.fromkeys(chain(self.task.flags(row, reply), *of_readers)))

    def scope_flags(self, row: Row, tokens: int = 0) -> list[str]:
        """The flags of a row that it cannot judge well. `tokens` is the length of the reply's longest span."""
        return scope_flags(self.config, self.task, self.scripts, row, tokens)

    def warn_once(self, flags: Iterable[str]) -> None:
        """Log each of these flags the first time, since a caller of `score` sees only numbers."""
        for flag in flags:
            if flag not in self._warned_of:
                self._warned_of.add(flag)
                name = f"the head {self.name_or_path}" if self.name_or_path else "this head"
                advice = "Do not rely on their confidences: train a head on labelled rows of their kind."
                logger.warning("Under %s, rows get the flag `%s`. %s %s", name, flag, meaning_of(flag), advice)

    def noteworthy(self, flags: Iterable[str]) -> list[str]:
        """The flags without `empty_context` if it was trained without contexts, since every reply would have it."""
        return [flag for flag in flags if flag != EMPTY_CONTEXT or self.expects_context]

    def with_evidence(self, row: Row, spans: Sequence[Span]) -> Sequence[Span]:
        """The spans with the evidence of the first of its readers that finds some for each."""
        asked = (reader.evidence(without_labels(row), spans, self.task) for reader in self._stored_readers)
        if not (found := [lists for lists in asked if lists is not None]):
            return spans
        return [replace(span, evidence=next(filter(None, own), [])) for span, *own in zip(spans, *found, strict=True)]

    def is_void(self, row: Row) -> bool:
        """Whether the row's flags give it a confidence of 0. Readers alone need both a reply and a context."""
        return self.task.is_void(row) or self._has_nothing_to_read(row)

    def without_invalid(self, row: Row, confidences: Sequence[float]) -> list[float]:
        """The confidences of a flagged row's spans, with 0 for each that is invalid or that it cannot judge."""
        if self._has_nothing_to_read(row):
            return [0.0] * len(confidences)
        return self.task.without_invalid(row, confidences)

    def with_confidences(self, row: Row, confidences: Sequence[float]) -> Row:
        """The row as this head scores it, given the confidence of each of its spans. An invalid reply gets 0."""
        confidences = self.without_invalid(row, confidences)
        return {**with_span_confidences(row, self.task, confidences), "confidence": self.reply_confidence(confidences)}

    def stamped(self, rows: Iterable[Row], tokens: Iterable[int] = ()) -> list[Row]:
        """Scored rows with this head's fingerprint, task and flags. `tokens` are as in `scope_flags`."""
        name, task, stamped = self.fingerprint, self.task.name, []
        for row, length in zip(rows, chain(tokens, repeat(0)), strict=False):
            kept = (flag for flag in self.noteworthy(row.get("flags") or ()) if flag != WEAK_HEAD)
            row = {**row, "flags": list(dict.fromkeys([*kept, *self.scope_flags(row, length)]))}
            stamped.append(with_confidence(row, row["confidence"], name, task, seen=self.record.has_seen(row)))
        return stamped

    def features_of_rows(self, data: Data) -> torch.Tensor:
        """The features of rows that carry `token_probs` or `raw_confidence`, for a head without a backbone."""
        table = read_table(data)
        return self.features_of_traces(table, self._traces_in(table))

    def score(self, data: Data) -> list[float]:
        """The confidence of each row, for a head without a backbone."""
        table = read_table(data)
        traces = self._traces_in(table)
        found, confidences = iter(self.predict(self.features_of_traces(table, traces)).tolist()), []
        for row, trace in zip(table, traces, strict=True):
            confidence = self.reply_confidence(list(islice(found, len(trace.spans))))
            self.warn_once(self.scope_flags(row, max(len(trace.tokens_of(span)) for span in trace.spans)))
            flags = [*self.task.standing_flags(row), *(self.flags(row, trace.text) if trace.text else ())]
            if self.has_only_readers and not final_answer(trace.text):
                flags.append("empty")
            confidences.append(0.0 if self.is_void({**row, "flags": flags}) else confidence)
        return confidences

    @torch.no_grad()
    def predict(self, features: Features, *, logits: bool = False) -> np.ndarray:
        """Confidences, or their logits, for an array of features that may lie on disk."""
        name = "confidence_logits" if logits else "confidence"
        found = [self(block)[name].cpu().numpy() for block in blocks(features)]
        return np.concatenate([np.empty(0), *found])

    def distance_from_training(self, features: Features) -> dict[str, float]:
        """How far the rows' mean lies from the training rows': a root mean square, in standard deviations."""
        mean = torch.stack([self.standardise(block).sum(0) for block in blocks(features)]).sum(0) / len(features)
        groups = {"statistics": mean[: self.config.n_statistics], "states": mean[self.config.n_statistics : -1]}
        return {name: float(part.square().mean().sqrt()) for name, part in groups.items() if len(part)}

    @classmethod
    def from_pretrained(
        cls, name: str | os.PathLike[str], **hub_options: Unpack[storage.HubOptions]
    ) -> "CalibrationHead":
        """Load a head alone: `builtin:NAME`, a folder, or a Hub id with `revision`, `token` and the like."""
        folder = storage.require_head(name, **hub_options)
        config = storage.read_config(folder)
        if unknown := sorted(set(config.statistics) - TOKEN_STATISTICS.keys()):
            raise HeadError(
                f"{folder / storage.CONFIG_FILE} uses {unknown}, which this release lacks. Upgrade rapcal_hf."
            )
        # The random initialisation is overwritten immediately, and must not move the caller's generator.
        with torch.random.fork_rng(devices=[]):
            head = cls(config)
        head.load_weights(folder)
        head.name_or_path = str(name)
        n_held_out = config.training.get("held_out", {}).get("n")
        head.record = TrainingRecord.read(folder, n_held_out, head.task.input_columns)
        warn_if_outdated(config, head.name_or_path)
        head.warn_once([WEAK_HEAD] if is_weak(config.training) else [])
        return head.eval()

    def load_weights(self, folder: Path) -> None:
        self.load_state_dict(storage.read_tensors(folder / storage.WEIGHTS_FILE, self.state_dict()))

    def save_pretrained(
        self, folder: str | os.PathLike[str], state_dict: Tensors | None = None, *, force: bool = False, **_: object
    ) -> None:
        """Save into `folder`, atomically replacing an earlier head. Edited files are replaced only with `force`."""
        if self.config.has_adapter:
            raise HeadError("This head belongs with a LoRA. Save both, with CalibratedCausalLM.save_pretrained.")
        with saving_head(Path(folder), force=force) as staged:
            self.write_files(staged, state_dict)

    def write_files(self, folder: Path, state_dict: Tensors | None = None) -> None:
        """Write the head's files. Those of its LoRA must be in `folder` already, for their checksum."""
        tensors = {key: value.float().contiguous().cpu() for key, value in (state_dict or self.state_dict()).items()}
        save_file(tensors, folder / storage.WEIGHTS_FILE)
        self.record.write(folder)
        checksums = storage.checksums(folder, (*storage.TENSOR_FILES, storage.HELD_OUT_FILE))
        (folder / storage.CONFIG_FILE).write_text(self.config.to_json_string(checksums))
        for file in storage.tensor_files(folder):  # safetensors makes them private, whatever the umask.
            shutil.copymode(folder / storage.CONFIG_FILE, file)
        if not self.config.has_adapter or (self.config.backbone or {}).get("is_local"):
            (folder / storage.MARKER_FILE).write_text(storage.MARKER)
        write_card(folder, self.config, self.record)

    def backbone_digest(self) -> str:
        """A head on its own has no backbone."""
        return ""

    def reader_digest(self) -> str:
        """A cache key for the head's prompt and features. Heads that share it and a backend can share a pass."""
        config = self.config
        features = [config.statistics, config.text_statistics, config.trace_statistics, config.layer, config.poolings]
        asked = [config.task, config.task_settings, config.prompt and config.prompt.key()]
        return digest_of([config.reads, features, asked, *config.readers])

    def digest(self) -> str:
        """A cache key for everything that determines its confidences and flags."""
        return digest_of([self.reader_digest(), self.fingerprint, sorted(self.record.seen)])

    def _has_nothing_to_read(self, row: Row) -> bool:
        return self.has_only_readers and (has_flag(row, EMPTY_CONTEXT) or has_flag(row, "empty"))

    def _traces_in(self, table: Table) -> list[Trace]:
        if self.config.reads not in TRACE_COLUMNS:
            raise InputError(
                f"This head reads `{self.config.reads}`, and no column. Load it with CalibratedCausalLM, or use "
                "rapcal_hf.workflows.score."
            )
        return traces_in_column(self.task.shown_rows(table), self.config.reads, self.task)

    def _read(self, readers: Sequence[Reader], rows: Sequence[Row], traces: Sequence[Trace]) -> torch.Tensor:
        rows, count = list(map(without_labels, rows)), sum(len(trace.spans) for trace in traces)
        columns = [np.empty((count, 0))]
        for reader in readers:
            if reader.statistics:
                columns.append(np.reshape(reader.read(rows, traces, self.task), (count, len(reader.statistics))))
        return torch.from_numpy(np.hstack(columns)).float()

    def _through_mlp(self, states: torch.Tensor) -> torch.Tensor:
        # Not by calling the layers: FSDP's mixed precision hands them their weights in the backbone's type.
        first, _, last = self.mlp
        hidden = nn.functional.linear(states, first.weight.float(), first.bias.float()).relu()
        return nn.functional.linear(hidden, last.weight.float(), last.bias.float())[:, 0]

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> "CalibrationHead":
        """Follow the surrounding model to another device, but not to another type."""

        def keep_type(tensor: torch.Tensor) -> torch.Tensor:
            changed = fn(tensor)
            return changed if changed.dtype == tensor.dtype else tensor.to(changed.device)

        return super()._apply(keep_type, recurse)


def with_span_confidences(row: Row, task: Task, confidences: Iterable[float | None]) -> Row:
    """The row with these confidences in its `spans`, if its task lists them."""
    pairs = zip(span_column(task.spans_in(row)), confidences, strict=False)
    return {**row, **task.spans_column([{**entry, "confidence": value} for entry, value in pairs], row)}


def blocks(features: Features, size: int = 4096) -> Iterable[torch.Tensor]:
    """The rows of a tensor or of an array on disk, a bounded number at a time."""
    for start in range(0, len(features), size):
        block = features[start : start + size]
        yield block if torch.is_tensor(block) else torch.tensor(np.asarray(block))
