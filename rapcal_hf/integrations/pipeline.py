"""The `calibrated-qa` task of `transformers.pipeline`. Importing this module registers it."""

import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self, TypeAlias

from huggingface_hub import CommitInfo
from torch.utils.data import IterableDataset
from transformers import Pipeline
from transformers.pipelines import PIPELINE_REGISTRY

from rapcal_hf.backends.backend import DEFAULT_BATCH_SIZE
from rapcal_hf.core.answer import Answer
from rapcal_hf.core.span import span_column
from rapcal_hf.data import Row, Table
from rapcal_hf.data.sources import is_instance_of
from rapcal_hf.errors import InputError
from rapcal_hf.modeling.answering import Contexts, Questions, as_rows
from rapcal_hf.modeling.model import CalibratedCausalLM

__all__ = ["CalibratedQAPipeline"]

logger = logging.getLogger(__name__)
TASK = "calibrated-qa"
# They go to `CalibratedCausalLM.answer`.
_PARAMETERS = (
    *("max_new_tokens", "min_confidence", "scored_by", "temperature", "top_p", "seed", "best_of"),
    *("choices", "schema"),
)
_Settings: TypeAlias = dict[str, object]


@dataclass
class _HeadToLoad:
    """What `transformers.pipeline` gets for a model. It gives `backbone=` only to the pipeline, which loads the head.

    An error in loading here would also make it go on with the plain backbone.
    """

    name: str
    options: dict[str, Any]
    hf_device_map = "unknown"  # Or `pipeline` would ask for its device.

    @classmethod
    def from_pretrained(cls, name: str, *, revision: str | None = None, **options: object) -> Self:
        options.pop("_from_pipeline", None)
        # For a head with LoRA, the revision comes resolved to a commit of the backbone's repo.
        return cls(name, {**options, "revision": getattr(revision, "initial", revision)})


class CalibratedQAPipeline(Pipeline):
    """Answers questions, each with its probability of being correct.

    >>> qa = pipeline("calibrated-qa", model="you/my-head")  # doctest: +SKIP
    >>> qa("What gas do plants give off?")["confidence"]  # doctest: +SKIP

    `backbone=` is as in `CalibratedCausalLM.from_pretrained`.

    A result has `answer`, `confidence`, `likelihood`, `flags` and `abstain`. Depending on the task it also has
    `spans`, `choices`, `choice_probs`, `final_answer` or `value`, as an `Answer` does.

    `batch_size`, `max_new_tokens`, `min_confidence`, `scored_by`, `temperature`, `top_p`, `seed`, `best_of`, `choices`
    and `schema` are those of `CalibratedCausalLM.answer`, and can be given here or in each call. The stages work on
    many rows together, because the model makes its own batches.
    """

    # The head brings its tokenizer.
    _load_tokenizer = _load_processor = _load_feature_extractor = False
    _load_image_processor = _load_video_processor = False

    def __init__(self, model: CalibratedCausalLM | _HeadToLoad, **options: object) -> None:
        if isinstance(model, _HeadToLoad):
            loading = {"backbone": options.pop("backbone", None), **model.options}
            model = CalibratedCausalLM.from_pretrained(model.name, **loading)
            if loading.get("device_map") is not None and not hasattr(model, "hf_device_map"):
                options.setdefault("device", model.device)
        if not isinstance(model, CalibratedCausalLM):
            raise InputError(
                f"Expected a head's folder or id, or a CalibratedCausalLM, found a {type(model).__name__}. Load "
                "the head with CalibratedCausalLM.from_pretrained(head, backbone=model)."
            )
        if options.pop("tokenizer", None) not in (None, model.tokenizer):
            raise InputError("The model has its tokenizer. Give another to CalibratedCausalLM.from_pretrained.")
        if not model.head.is_trained:
            logger.warning("This model has no trained head, so each confidence is only the answer's likelihood.")
        options.pop("local_files_only", None)  # It was for loading, but `pipeline` passes it on.
        super().__init__(model, tokenizer=model.tokenizer, **{"task": TASK, **options})

    def __call__(
        self,
        inputs: Questions | None = None,
        *,
        question: Questions | None = None,
        context: Contexts = None,
        contexts: Contexts = None,
        batch_size: int | None = None,
        **parameters: object,
    ) -> Row | list[Row] | Iterator[Row]:
        """Return a dictionary for one question, a list for many, and an iterator for a stream of them.

        Args:
            inputs: Whatever `CalibratedCausalLM.answer` takes, a `KeyDataset`, a generator or an `IterableDataset`.
            question: Another name for `inputs`.
            context, contexts: The passages of the question, or of each question.
            batch_size: The number of rows that are decoded together.
            **parameters: They override those that the pipeline was created with.
        """
        if inputs is not None and question is not None:
            raise InputError("Give the questions once: as the first argument, or as `question`.")
        inputs = question if inputs is None else inputs
        size = batch_size or self._batch_size or DEFAULT_BATCH_SIZE
        settings = {**self._forward_params, **self._sanitize_parameters(**parameters)[1], "batch_size": size}
        is_stream = isinstance(inputs, Iterator | IterableDataset) or is_instance_of(
            inputs, "datasets", "IterableDataset"
        )
        if is_stream and inputs is not None and context is None and contexts is None:
            return self._stream(inputs, size, settings)
        return self.run_single(inputs, {"context": context, "contexts": contexts}, settings, {})

    def _stream(self, inputs: Iterable[object], size: int, settings: _Settings) -> Iterator[Row]:
        remaining = iter(inputs)
        while batch := list(islice(remaining, size)):
            yield from self.run_single(batch, {}, settings, {})

    def _sanitize_parameters(self, **parameters: object) -> tuple[_Settings, _Settings, _Settings]:
        if unknown := sorted(parameters.keys() - set(_PARAMETERS)):
            raise InputError(
                f"The {TASK} pipeline has no parameter {', '.join(unknown)}. "
                f"It takes batch_size, {', '.join(_PARAMETERS)}."
            )
        return {}, parameters, {}

    def preprocess(self, inputs: Questions | None, **passages: Contexts) -> tuple[Table, bool]:
        return as_rows(inputs, **passages)

    def forward(self, model_inputs: tuple[Table, bool], **settings: object) -> tuple[list[Answer], bool]:
        # The stock method also moves tensors between devices, and there are none here.
        with self.device_placement():
            return self._forward(model_inputs, **settings)

    def _forward(self, model_inputs: tuple[Table, bool], **settings: object) -> tuple[list[Answer], bool]:
        rows, single = model_inputs
        return self.model.answer(rows, **settings), single

    def postprocess(self, model_outputs: tuple[list[Answer], bool]) -> Row | list[Row]:
        answers, single = model_outputs
        results = list(map(self._result, answers))
        return results[0] if single else results

    def save_pretrained(self, save_directory: str | os.PathLike[str], **options: object) -> None:
        """Save the head. The stock method would add this module's source and the tokenizer."""
        self.model.save_pretrained(save_directory, **options)

    def push_to_hub(self, repo_id: str, **options: object) -> CommitInfo:
        """Upload the head, as `CalibratedCausalLM.push_to_hub` does."""
        return self.model.push_to_hub(repo_id, **options)

    def _result(self, answer: Answer) -> Row:
        result: Row = {"answer": answer.text, "confidence": answer.confidence, "likelihood": answer.likelihood}
        result |= {"flags": list(answer.flags), "abstain": answer.abstain}
        spans = span_column(answer.spans)
        # A call with a schema has fields, even on a plain backbone of another task.
        has_fields = any(span.name is not None for span in answer.spans)
        result |= {"spans": spans} if has_fields else self.model.head.task.spans_column(spans)
        others = {name: getattr(answer, name) for name in ("choices", "choice_probs", "final_answer", "value")}
        return result | {name: value for name, value in others.items() if value is not None}


PIPELINE_REGISTRY.register_pipeline(TASK, pipeline_class=CalibratedQAPipeline, pt_model=_HeadToLoad, type="text")
