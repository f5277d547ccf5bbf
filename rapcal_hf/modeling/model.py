"""`CalibratedCausalLM`: a backbone, its calibration heads, and the LoRA of each."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, TypeAlias, Unpack

import torch
from peft import PeftConfig
from torch import nn
from transformers import AutoConfig, PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import ModelOutput

from rapcal_hf.backends.architecture import Backbone, input_device, text_config
from rapcal_hf.backends.backend import DEFAULT_BATCH_SIZE, Decoding
from rapcal_hf.backends.engine.engine import Engine
from rapcal_hf.backends.engine.precision import precision_of
from rapcal_hf.backends.engine.states import trial_width
from rapcal_hf.backends.local import LocalBackend
from rapcal_hf.core.answer import Answer, check_threshold
from rapcal_hf.core.checks import check_count
from rapcal_hf.core.keys import digest_of
from rapcal_hf.core.prompt_config import PROMPT_FIELDS, PromptConfig
from rapcal_hf.core.trace import STOP
from rapcal_hf.data import Table
from rapcal_hf.data.objects import is_list
from rapcal_hf.errors import InputError
from rapcal_hf.heads import storage
from rapcal_hf.heads.config import HEAD_KINDS, HeadConfig
from rapcal_hf.heads.edits import saving_head
from rapcal_hf.heads.head import CalibratedOutput, CalibrationHead, Tensors
from rapcal_hf.heads.hub import PushToHubMixin
from rapcal_hf.heads.verdict import Verdict
from rapcal_hf.modeling import adapter_files, identity
from rapcal_hf.modeling.answering import (
    AnswerStream,
    Contexts,
    Questions,
    as_rows,
    best_answers,
    pieces_of_answer,
    reviews_of,
    unanswered,
    under_settings,
    with_abstentions,
    with_predictions,
)
from rapcal_hf.modeling.causality import require_causal
from rapcal_hf.modeling.head_adapters import HeadAdapters
from rapcal_hf.modeling.loading import hub_location, load_backbone, tokenizer_for
from rapcal_hf.modeling.padding import pad_rows, unpad_rows
from rapcal_hf.modeling.saved_head import SavedHead, part_of, write_head
from rapcal_hf.modeling.sharing import CopyableLock, weight_sharing_copy
from rapcal_hf.scoring.best_of import BestOf
from rapcal_hf.scoring.factory import head_scorer
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.tasks.choosing import settings_in, task_in, task_name_in
from rapcal_hf.tasks.registry import task_settings
from rapcal_hf.tasks.task import DEFAULT_TASK, Task
from rapcal_hf.tasks.unanswered import numbered_repeats

Name: TypeAlias = str | os.PathLike[str]
# Options that say where the head is, and so mean nothing for its backbone's repo.
_HEAD_ONLY_OPTIONS = ("revision", "subfolder")


class CalibratedConfig(PreTrainedConfig):
    """The wrapper's own config. It is empty: each head has a `HeadConfig`, and the backbone keeps its own."""

    model_type = "rapcal"


AutoConfig.register(CalibratedConfig.model_type, CalibratedConfig, exist_ok=True)


class CalibratedCausalLM(PushToHubMixin, PreTrainedModel):
    """A causal language model whose every answer carries a probability of being correct.

    One backbone holds named heads, each with its own task and prompt and optionally its own LoRA. Until a head is
    trained or loaded, the confidence is the answer's likelihood. Threads may answer and score at once, and then take
    turns. Change its heads only while no other thread uses it.

    >>> model = CalibratedCausalLM.from_pretrained("path/to/head")  # doctest: +SKIP
    >>> model.answer("What gas do plants give off?").confidence  # doctest: +SKIP

    Args:
        backbone: Any causal language model, including a multimodal one. It is left as it was: `self.backbone` is a
            frozen copy that shares its weights. The adapter of a `PeftModel` stays on for every head, and is saved
            with it.
        tokenizer: By default the backbone's own.
        prompt: By default the task's.
        task: The task's name.
        max_cache_mb: The most memory for each head's KV cache, which also keeps to what is free.
    """

    config_class = CalibratedConfig
    supports_gradient_checkpointing = True

    def __init__(
        self,
        backbone: Backbone,
        tokenizer: PreTrainedTokenizerBase | None = None,
        prompt: PromptConfig | None = None,
        *,
        task: str = DEFAULT_TASK,
        max_cache_mb: int | None = None,
    ) -> None:
        # No `post_init`: it would initialise LoRA and the heads again.
        super().__init__(CalibratedConfig())
        if max_cache_mb is not None:
            check_count(max_cache_mb, "max_cache_mb")
        self._cache_bytes = max_cache_mb and max_cache_mb * 2**20
        backbone = weight_sharing_copy(backbone)
        self._adapters, self.backbone = HeadAdapters(backbone), backbone
        self.tokenizer = tokenizer_for(backbone) if tokenizer is None else tokenizer
        require_causal(backbone)
        changes = identity.tokenizer_changes(backbone, self.tokenizer) if self._adapters.fine_tuning else {}
        self._tokenizer_changes = {name: value for name, value in changes.items() if value}
        self.heads = nn.ModuleList()
        self.head_names: list[str] = []
        self._backends: dict[str, LocalBackend] = {}
        self._lock = CopyableLock()
        self.active_head = "default"
        self.new_head(prompt=prompt or Task.named(task).prompt, task=task)
        # What Trainer, pipelines and FSDP look for on the outer model.
        self._no_split_modules = backbone._no_split_modules
        if (device_map := getattr(backbone, "hf_device_map", None)) is not None:
            self.hf_device_map = device_map

    @classmethod
    def from_pretrained(
        cls,
        name: Name,
        *,
        backbone: Name | Backbone | None = None,
        tokenizer: PreTrainedTokenizerBase | None = None,
        prompt: PromptConfig | None = None,
        task: str | None = None,
        max_cache_mb: int | None = None,
        **options: object,
    ) -> Self:
        """Load a head with its backbone, or a plain backbone, from a folder or the Hub.

        Args:
            name: The head, the backbone, or a fine-tuned LoRA, which each head on it is then saved with.
            backbone: Another path to the head's backbone, or one that is already loaded. A LoRA, by name or as
                a `PeftModel`, must be the one that the head was trained with.
            tokenizer: By default the backbone's own.
            prompt: Its fields (`instruction=`, `examples=`, `template=`, `max_new_tokens=`) can also be given one
                by one. A trained head allows only the token limits to change.
            task: For a plain backbone, by default `short`. A head keeps its own.
            max_cache_mb: The most memory for each head's KV cache.
            **options: The task's `choices` or `schema`; `dtype`, `device_map`, `quantization_config`, `revision`,
                `token`, `subfolder` and whatever else `AutoModelForCausalLM.from_pretrained` takes.
        """
        changes = {**(vars(prompt) if prompt else {}), **{k: options.pop(k) for k in PROMPT_FIELDS if k in options}}
        asked = {"task": task, **{key: options.pop(key, None) for key in task_settings()}}
        find = storage.find_head if backbone is None else storage.require_head
        folder = find(name, **storage.hub_options_in(options))
        if folder is None:
            named = task_in(asked)
            prompt, loaded = replace(named.prompt, **changes), load_backbone(name, (), **options)
            tokenizer = tokenizer or tokenizer_for(loaded, **options)
            model = cls(loaded, tokenizer, prompt, task=named.name, max_cache_mb=max_cache_mb)
            model.head.set_task_settings(**settings_in(asked))
            return model
        saved = SavedHead.read(folder, name)
        saved.head.config.require_task(task_name_in(asked))
        saved.head.set_task_settings(**settings_in(asked))
        saved.head.config.changed_prompt(changes)  # Fail before the backbone is loaded or touched.
        options = {key: value for key, value in options.items() if key not in _HEAD_ONLY_OPTIONS}
        loaded = saved.load_backbone(backbone, **options)
        tokenizer = tokenizer or saved.load_tokenizer(loaded, **options)
        model = cls(loaded, tokenizer, saved.prompt, task=saved.head.config.task, max_cache_mb=max_cache_mb)
        try:
            model._install(saved, "default")
        except identity.OtherBackboneError as error:
            saved.add_remedy(error, backbone)
            raise
        model.set_prompt(**changes)
        return model

    def answer(
        self,
        questions: Questions | None = None,
        *,
        context: Contexts = None,
        contexts: Contexts = None,
        batch_size: int = DEFAULT_BATCH_SIZE,
        max_new_tokens: int | None = None,
        min_confidence: float | None = None,
        scored_by: str | None = None,
        temperature: float = 0.0,
        top_p: float = 1.0,
        seed: int = 0,
        best_of: int = 1,
        choices: Sequence[str] | None = None,
        schema: object = None,
    ) -> Any:
        """Return an `Answer` for one question, or a list in the same order for many.

        Args:
            questions: Strings, rows with `question` (and `context`) or `messages`, conversations, a
                `datasets.Dataset` or a DataFrame. None if the task needs only the context.
            context: The passage or passages that should support the answer, in the forms that `check` takes.
            contexts: The same for many questions: one entry for each, or one passage for all.
            batch_size: The number of rows that are decoded together. It does not change the result.
            max_new_tokens: The maximum length of an answer, by default the prompt config's.
            min_confidence: Answers below it get `abstain=True`. `rapcal threshold` finds one.
            scored_by: The fingerprint of the head that this threshold was found for. A mismatch is an error.
            temperature: 0 is greedy decoding. Above it, tokens are sampled.
            top_p: Sample only among the likeliest tokens that together reach this probability.
            seed: The sampling seed. A sample depends only on it and on the question.
            best_of: Return the best of the greedy answer and `best_of - 1` samples, by default at temperature 0.8.
                Unless `scored_by` is given, sampling stops once the best reaches `min_confidence`.
            choices: The options to choose among, which gives `choice_probs`.
            schema: A pydantic class or a JSON Schema that the reply must fit, which gives `value`.
        """
        rows, single = as_rows(questions, context, contexts)
        decoding = Decoding(max_new_tokens, temperature, top_p, seed, batch_size)
        with self._lock:
            rows, scorer = self._prepare(rows, min_confidence, scored_by, choices=choices, schema=schema)
            choosing = BestOf.of(best_of, min_confidence, scored_by)
            answers = best_answers(unanswered(rows, scorer.task), scorer, decoding, choosing)
        answers = with_abstentions(answers, min_confidence)
        return answers[0] if single else answers

    def sample(
        self,
        questions: Questions | None,
        n: int,
        *,
        context: Contexts = None,
        contexts: Contexts = None,
        batch_size: int = 2 * DEFAULT_BATCH_SIZE,
        temperature: float = 1.0,
        **options: Any,
    ) -> Any:
        """Sample `n` answers to a question: a list of `Answer`, or one list for each of many questions.

        The prompt is processed once. It takes all of `answer`'s keywords, and the first sample is `answer`'s.
        """
        check_count(n, "n")
        rows, single = as_rows(questions, context, contexts)
        answers = self.answer(numbered_repeats(rows, n), batch_size=batch_size, temperature=temperature, **options)
        return answers if single else [answers[start : start + n] for start in range(0, len(answers), n)]

    def stream(
        self,
        question: Questions | None = None,
        *,
        context: Contexts = None,
        contexts: Contexts = None,
        max_new_tokens: int | None = None,
        min_confidence: float | None = None,
        scored_by: str | None = None,
        temperature: float = 0.0,
        top_p: float = 1.0,
        seed: int = 0,
        choices: Sequence[str] | None = None,
        schema: object = None,
    ) -> AnswerStream:
        """Stream the text of one answer as it is generated. The keywords are `answer`'s, but for `best_of`.

        >>> with model.stream("Why is the sky blue?") as pieces:  # doctest: +SKIP
        ...     print("".join(pieces), pieces.answer.confidence)
        """
        rows, _ = as_rows(question, context, contexts)
        if len(rows) != 1:
            raise InputError(f"A stream is for one question, found {len(rows)}. `answer` takes many.")
        with self._lock:
            rows, scorer = self._prepare(rows, min_confidence, scored_by, choices=choices, schema=schema)
            rows, backend = unanswered(rows, scorer.task), self.backend
        scorer.check(rows, answered=False)
        pieces = pieces_of_answer(rows, scorer, Decoding(max_new_tokens, temperature, top_p, seed), min_confidence)
        return AnswerStream(pieces, lambda: self.backend is backend, self._lock)

    def review(
        self,
        questions: Questions | None = None,
        replies: object = None,
        *,
        context: Contexts = None,
        contexts: Contexts = None,
        batch_size: int = DEFAULT_BATCH_SIZE,
        min_confidence: float | None = None,
        scored_by: str | None = None,
        choices: Sequence[str] | None = None,
        schema: object = None,
    ) -> Any:
        """Return an `Answer` for each given reply, from any model, with a confidence and any evidence for its `spans`.

        Replies take the forms that `check` takes. They may be left out if the rows have the column `prediction`, or
        are conversations that end with the assistant's turn. The other arguments are `answer`'s.
        """
        replies = list(replies) if is_list(replies) else replies
        rows, single = as_rows(questions, context, contexts, replies)
        with self._lock:
            rows, scorer = self._prepare(rows, min_confidence, scored_by, choices=choices, schema=schema)
            answers = with_abstentions(reviews_of(rows, scorer, replies, batch_size), min_confidence)
        return answers[0] if single else answers

    def score(self, questions: Questions | None = None, predictions: object = None, **options: Any) -> Any:
        """Only the confidences that `review` gives: a float for one question, a list for many.

        It takes all of `review`'s keywords. For the model's own answers it is the confidence that `answer` gives.
        """
        given = () if predictions is None else (predictions,)
        found = self.review(questions, *given, **options)
        return found.confidence if isinstance(found, Answer) else [answer.confidence for answer in found]

    def render_prompt(self, question: Questions, context: Contexts = None) -> str:
        """The exact text that the backbone reads before it answers."""
        rows, _ = as_rows([question], None if context is None else [context])
        self.scorer.check(rows, answered=False)
        return self.backend.prompter.render(self.head.task.shown_rows(rows)[0])

    def generate(self, *args: object, **kwargs: object) -> torch.Tensor | ModelOutput:
        """The backbone's own `generate`, with the active head's LoRA."""
        return self.backbone.generate(*args, **kwargs)

    def encode(
        self, questions: Questions, predictions: Sequence[str], *, contexts: Contexts = None
    ) -> dict[str, torch.Tensor]:
        """The arguments of `forward` for these answers, padded on the tokenizer's side."""
        rows = with_predictions(as_rows(questions, contexts)[0], predictions, self.head.task)
        self.scorer.check(rows)
        texts = [row["prediction"] for row in rows]
        batch = pad_rows(*self.backend.encode(self.head.task.shown_rows(rows), texts), self.tokenizer.padding_side)
        return {**batch, "text_statistics": self.head.text_statistics(rows, texts)}

    def forward(
        self,
        input_ids: torch.Tensor | None = None,
        attention_mask: torch.Tensor | None = None,
        answer_mask: torch.Tensor | None = None,
        text_statistics: torch.Tensor | None = None,
        features: torch.Tensor | None = None,
    ) -> CalibratedOutput:
        """Compute the confidence of a batch from `encode`, padded on either side, with gradients.

        With `features` only the head runs. Without `answer_mask` there is no answer to judge, and the output
        holds the backbone's `logits`.
        """
        if features is not None:
            return self.head(features)
        if input_ids is None:
            raise InputError("forward needs `input_ids` or `features`. `model.encode` makes a batch.")
        if answer_mask is None:
            return CalibratedOutput(logits=self.backbone(input_ids, attention_mask=attention_mask).logits)
        if text_statistics is None:
            raise InputError("forward needs `text_statistics` with `answer_mask`. `model.encode` gives both.")
        readings = self.engine.read_batch(*unpad_rows(input_ids, attention_mask, answer_mask))
        # An answer that was cut off never chose to stop there, so the loss must not teach that it did.
        ended = readings.lengths < self.prompt.max_new_tokens
        nll = -readings.log_likelihood * (readings.lengths > 0) - readings.after_answer[:, STOP] * ended
        output = self.head(self.head.features(readings, text_statistics))
        return CalibratedOutput(**output, answer_nll=nll.to(output.confidence.device))

    @property
    def head(self) -> CalibrationHead:
        """The active head."""
        return self.heads[self.head_names.index(self.active_head)]

    @property
    def fingerprint(self) -> str:
        """The hash that identifies the active head. Scored rows record it as `scored_by`."""
        self.update_fingerprint()
        return self.head.fingerprint

    @property
    def verdict(self) -> Verdict | None:
        """`calibrate`'s summary of the active head, if it has one."""
        return self.head.verdict

    @property
    def prompt(self) -> PromptConfig:
        """The active head's prompt."""
        assert self.head.config.prompt is not None
        return self.head.config.prompt

    @property
    def backend(self) -> LocalBackend:
        """The backbone under the active head's prompt."""
        if self.head.is_trained:
            self._adapters.require_active(self.active_head)
        if self.active_head not in self._backends:
            made = LocalBackend(self.backbone, self.tokenizer, self.prompt, self.head.config.layers, self._cache_bytes)
            self._backends[self.active_head] = made
        return self._backends[self.active_head]

    @property
    def engine(self) -> Engine:
        """What runs the backbone. Its `packs` says whether that takes the fast path."""
        return self.backend.engine

    @property
    def scorer(self) -> HeadScorer:
        """The active head with its backend, as the workflows use it."""
        return head_scorer(self.head, self.backend, self)

    @property
    def adapter_name(self) -> str | None:
        """PEFT's name for the active head's adapter, if it has one, or else for the backbone's fine-tuning."""
        return next(reversed(self._adapters.of(self.active_head)), None)

    @property
    def backbone_revision(self) -> str | None:
        """The backbone's commit, if it came from the Hub."""
        return hub_location(self.backbone)["revision"]

    @property
    def backbone_subfolder(self) -> str | None:
        """Where the backbone lies inside its repo or folder, if not at the top."""
        return hub_location(self.backbone)["subfolder"]

    def new_head(
        self,
        kind: str = "linear",
        *,
        prompt: PromptConfig | None = None,
        peft_config: PeftConfig | None = None,
        task: str | None = None,
        **settings: object,
    ) -> CalibrationHead:
        """Replace the active head by an untrained one. Its adapter is kept, unless `peft_config` gives a new one."""
        if kind not in HEAD_KINDS:
            raise InputError(f"Expected kind to be {' or '.join(HEAD_KINDS)}, found {kind!r}.")
        prompt, task = prompt or self.prompt, task or self.head.config.task
        named = self.head.task if self.heads and task == self.head.config.task else Task.named(task)
        settings = {"task_settings": dict(named.settings), **settings}
        depth, width_at = text_config(self.backbone).num_hidden_layers, lambda n: trial_width(self.backbone, [n])
        config = HeadConfig.for_backbone(kind, depth, width_at, task, prompt=prompt, **settings)
        config.backbone = {
            **identity.describe_backbone(self.backbone, self.tokenizer, prompt),
            **self._tokenizer_changes,
        }
        # A loaded head may have recorded less of the backbone than this.
        self._weights = [config.backbone[name] for name in ("weights", "settings", "quantization")]
        # Last, so that the current head keeps its adapter after an error.
        if peft_config is not None:
            with self._changing_adapters():
                self._adapters.create(self.active_head, peft_config)
        if self._adapters.fine_tuning:
            config.backbone["is_stacked" if len(self._adapters.of(self.active_head)) > 1 else "is_fine_tuned"] = True
        config.has_adapter = self.adapter_name is not None
        self._place(self.active_head, CalibrationHead(config))
        self.head.task = named
        self.update_fingerprint()
        return self.head

    def load_head(self, path: Name, name: str = "default", **hub_options: Unpack[storage.HubOptions]) -> None:
        """Add a saved head, with its LoRA and prompt, under `name`. `set_head` then switches to it.

        `hub_options` are `revision`, `subfolder`, `token` and the like. If the head is rejected, nothing changes.
        """
        if name in self.head_names and self.heads[self.head_names.index(name)].is_trained:
            raise InputError(f"A head called '{name}' is already loaded. Choose another name, or delete it first.")
        folder = storage.require_head(path, **hub_options)
        self._install(SavedHead.read(folder, path), name)

    def set_head(self, name: str) -> None:
        """Answer and score with the head called `name` from now on."""
        self._require_loaded(name)
        self.active_head = name
        self._adapters.activate(name)

    def delete_head(self, name: str) -> None:
        """Drop a head and its LoRA."""
        self._require_loaded(name)
        if name == self.active_head:
            raise InputError(f"The head '{name}' is in use. Switch to another with set_head before deleting it.")
        with self._changing_adapters():
            self._adapters.remove(name)
        del self.heads[self.head_names.index(name)]
        self.head_names.remove(name)

    def set_prompt(self, **changes: object) -> None:
        """Change fields of the `PromptConfig`. A trained head allows only the token limits to change."""
        prompt = self.head.config.changed_prompt(changes)
        if prompt == self.prompt:
            return
        if self.head.is_trained:
            self.head.config.prompt = prompt
            self._place(self.active_head, self.head)
        else:
            self.new_head(prompt=prompt)

    def save_pretrained(
        self,
        folder: Name,
        state_dict: Tensors | None = None,
        is_main_process: bool = True,
        push_to_hub: bool = False,
        *,
        force: bool = False,
        **options: Any,
    ) -> None:
        """Save the active head and its LoRA, never the backbone. An earlier head there is replaced in one step.

        An edited model card or edited held-out rows are replaced only with `force`. With `push_to_hub` the head is
        also uploaded to `repo_id`, by default the folder's name.
        """
        if not is_main_process:
            return
        self.update_fingerprint(state_dict)
        place, adapters = self.head_names.index(self.active_head), self._adapters.of(self.active_head)
        with saving_head(Path(folder), force=force) as staged:
            write_head(staged, self.head, self.backbone, adapters, state_dict, f"heads.{place}.")
        if push_to_hub:
            self.push_to_hub(options.pop("repo_id", None) or Path(folder).resolve().name, force=force, **options)

    def load_weights(self, folder: Path) -> None:
        """Load a checkpoint of the active head and its LoRA in place, so that an optimiser stays valid."""
        self.head.load_weights(folder)
        if self.adapter_name and self.adapter_name != self._adapters.fine_tuning:
            adapter_files.load_adapter_weights(self.backbone, self.adapter_name, folder)

    def update_fingerprint(self, state_dict: Tensors | None = None) -> None:
        """Update the active head's fingerprint for its adapter's weights. A sharded model passes them in."""
        if self.adapter_name and self.head.config.has_adapter:
            gathered = part_of(state_dict, "backbone.")
            found = adapter_files.adapter_digest(self.backbone, self.adapter_name, gathered)
            self.head.config.adapter_digest = None if found == self.head.uncovered_adapter else found

    def adapter_tensors(self) -> dict[str, torch.Tensor]:
        """The tensors of the active head's adapter, if it has one."""
        name = self.adapter_name
        return {} if name is None else adapter_files.adapter_tensors(self.backbone, name)

    def backbone_digest(self) -> str:
        """A cache key for the backbone and the adapter that run, wherever they were loaded from."""
        digests = (adapter_files.adapter_digest(self.backbone, name) for name in self._adapters.of(self.active_head))
        adapter = " ".join(digests) or None
        tokens = (self.head.config.backbone or {})["prompt_digest"]
        return digest_of([self._weights, f"torch.{precision_of(self.backbone)}", tokens, adapter])

    def reader_digest(self) -> str:
        """A cache key for everything that determines the answers and their features."""
        return digest_of([self.backbone_digest(), self.head.reader_digest()])

    def digest(self) -> str:
        """A cache key for everything that determines the answers and their confidences."""
        return digest_of([self.reader_digest(), self.head.digest()])

    def get_input_embeddings(self) -> nn.Module:
        return self.backbone.get_input_embeddings()

    def get_output_embeddings(self) -> nn.Module:
        return self.backbone.get_output_embeddings()

    def activation_checkpointing_enable(
        self, activation_checkpointing_kwargs: dict[str, object] | None = None, **options: object
    ) -> None:
        # The reentrant kind hides a layer's output from autograd, and the head reads those outputs.
        kwargs = {**(activation_checkpointing_kwargs or {}), "use_reentrant": False}
        self.backbone.activation_checkpointing_enable(activation_checkpointing_kwargs=kwargs, **options)

    def _prepare(
        self, rows: Table, min_confidence: float | None, scored_by: str | None, **settings: object
    ) -> tuple[Table, HeadScorer]:
        check_threshold(min_confidence, scored_by, scored_by and self.fingerprint)
        return under_settings(rows, self.scorer, **settings)

    def _install(self, saved: SavedHead, name: str) -> None:
        adds_adapter = saved.check(self.backbone, self.tokenizer, self._adapters.fine_tuning)
        with self._changing_adapters():
            if adds_adapter:
                self._adapters.load(name, saved.folder)
            else:
                self._adapters.remove(name)
        if saved.head.config.has_adapter:
            found = adapter_files.adapter_digest(self.backbone, self._adapters.of(name)[-1])
            if saved.head.config.adapter_digest is None:
                saved.head.uncovered_adapter = found
            else:
                saved.head.config.adapter_digest = found
        recorded = {k: v for k, v in saved.recorded.items() if k in identity.TokenizerChanges.__annotations__}
        self._tokenizer_changes = self._tokenizer_changes or recorded
        self._place(name, saved.head)

    def _place(self, name: str, head: CalibrationHead) -> None:
        head.to(input_device(self.backbone))
        self._backends.pop(name, None)
        if name in self.head_names:
            self.heads[self.head_names.index(name)] = head
        else:
            self.heads.append(head)
            self.head_names.append(name)
        self.set_head(self.active_head)
        self.eval()

    @contextmanager
    def _changing_adapters(self) -> Iterator[None]:
        try:
            yield
        finally:
            self.backbone, self._backends = self._adapters.backbone, {}
            self._adapters.activate(self.active_head)

    def _require_loaded(self, name: str) -> None:
        if name not in self.head_names:
            raise InputError(f"No head is called '{name}'. The loaded ones are: {', '.join(self.head_names)}.")
