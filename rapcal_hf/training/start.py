"""Giving a model a new, untrained head for some rows."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

from peft import PeftConfig
from transformers import PreTrainedTokenizerBase, set_seed

from rapcal_hf.core.prompt_config import PromptConfig
from rapcal_hf.data import Row
from rapcal_hf.errors import InputError
from rapcal_hf.heads.config import stored_reader
from rapcal_hf.heads.head import CalibrationHead
from rapcal_hf.heads.pretrained import as_reader
from rapcal_hf.modeling.model import CalibratedCausalLM
from rapcal_hf.modeling.opening import ModelLike, open_for_training
from rapcal_hf.modeling.size import out_of_memory_explained
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.training.config import CalibrationConfig

logger = logging.getLogger(__name__)


def with_new_head(
    model: ModelLike,
    args: CalibrationConfig,
    peft_config: PeftConfig | None = None,
    tokenizer: PreTrainedTokenizerBase | None = None,
    rows: Sequence[Row] = (),
    readers: Sequence[dict[str, Any]] | None = None,
) -> HeadScorer:
    """Give `model` a new head for `rows`, and a new LoRA if there is a `peft_config`. It changes in place.

    `readers` are a checkpoint's, in place of those that a new head gets.
    """
    scorer = open_for_training(model, {"tokenizer": tokenizer, **cast(dict, args.model_init_kwargs or {})})
    set_seed(args.seed)
    scorer.task.check_training(lora=peft_config is not None)
    settings: dict = args.head_settings()
    if scorer.task.ready_head:
        settings["readers"] = _new_readers(scorer.head, args) if readers is None else readers
    if not isinstance(scorer.model, CalibratedCausalLM):
        _restart(scorer.head, args, peft_config, settings)
        return scorer
    model = scorer.model
    prompt = _prompt_for(rows, model)
    model.new_head(str(args.head_type), prompt=prompt, peft_config=peft_config, task=None, **settings)
    if peft_config is not None:
        model.backbone.set_requires_grad(model.adapter_name, True)
    if getattr(model, "hf_device_map", None) is None:
        with out_of_memory_explained(model.backbone.name_or_path):
            model.to(args.device)
    # The trial runs now, because a sharded backbone cannot be called on its own later.
    _ = model.engine.packs
    return model.scorer


def _new_readers(head: CalibrationHead, args: CalibrationConfig) -> Sequence[dict[str, Any]]:
    """The task's readers, and a copy of its ready head. An untrained head keeps those that were chosen for it."""
    own = tuple(map(stored_reader, head.task.readers))
    if not args.encoder:
        return own
    if not head.is_trained and tuple(head.config.readers) != own:
        return head.config.readers
    return (*own, as_reader(CalibrationHead.from_pretrained(str(head.task.ready_head))))


def _restart(head: CalibrationHead, args: CalibrationConfig, peft_config: PeftConfig | None, settings: dict) -> None:
    if peft_config is not None or args.head_type != head.config.kind:
        raise InputError(
            f"A {head.config.kind} head on its own has no backbone for LoRA or for an {args.head_type} head. Use "
            "the default preset without LoRA, or give a model."
        )
    untrained: dict = {"shift": 0.0, "temperature": 1.0, "training": {}, "options": {}, "fallback_directions": None}
    config, task = replace(head.config, **untrained | settings), head.task
    if not config.n_features:
        raise InputError("Without the encoder, this head has nothing to read. Give a language model as the model.")
    # Other readers need tensors of another size, and the caller holds this very object.
    device = head.mean.device
    CalibrationHead.__init__(head, config)
    head.to(device).task = task


def _prompt_for(rows: Sequence[Row], model: CalibratedCausalLM) -> PromptConfig:
    """Conversations do not use the task's prompt, so a head trained on them stores a prompt that matches them.

    A plain question is then asked as a conversation too. Fields that the user has set are kept.
    """
    prompt, usual = model.prompt, model.head.task.prompt
    conversations = [row for row in rows if row.get("messages")]
    if not conversations or not usual.examples:
        return prompt
    replies = [row["prediction"] for row in conversations if row.get("prediction")]
    lengths = map(
        len, model.tokenizer(replies, add_special_tokens=False, verbose=False)["input_ids"] if replies else ()
    )
    # One token more for a space before the reply, and one so that the longest is seen to end by itself.
    learned: dict = {"max_new_tokens": max(usual.max_new_tokens, max(lengths, default=0) + 2)}
    if any("\n" in reply.strip() for reply in replies):
        learned["stop_at_newline"] = False
    learned = {name: value for name, value in learned.items() if getattr(prompt, name) == getattr(usual, name)}
    wording = ("instruction", "examples", "template")
    if len(conversations) == len(rows) and all(getattr(prompt, name) == getattr(usual, name) for name in wording):
        template = "{question}" if model.backend.prompter.chat else "User: {question}\nAssistant:"
        learned |= {"instruction": "", "examples": (), "template": template}
    prompt = replace(prompt, **learned)
    logger.info("The rows are conversations. The head will answer in up to %d tokens.", prompt.max_new_tokens)
    return prompt
