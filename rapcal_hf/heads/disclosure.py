"""The user's own text that goes with an uploaded head."""

import json
from collections.abc import Iterator

from rapcal_hf.heads.config import HeadConfig
from rapcal_hf.tasks import Task

_WIDTH = 100


def own_text(config: HeadConfig) -> Iterator[str]:
    """A line for each piece of a `public_config` that the user wrote, or that was taken from their rows.

    >>> list(own_text(HeadConfig(task="choice", task_settings={"choices": ["refund", "delivery"]})))
    ['2 options: ["refund", "delivery"]']
    """
    usual, prompt = Task.named(config.task).prompt, config.prompt
    if prompt is not None:
        for name in ("instruction", "template"):
            if getattr(prompt, name) not in ("", getattr(usual, name)):
                yield f"the {name}: {_quoted(getattr(prompt, name))}"
        for question, answer, *context in (example for example in prompt.examples if example not in usual.examples):
            yield f"an example: {_quoted(question)}, {_quoted(answer)}"
            yield from (f"its passage: {_quoted(passage)}" for passage in context)
    given = [config.task_settings["choices"]] if "choices" in config.task_settings else []
    learned = [rule["classes"] for rule in config.options.get("by_classes", ())]
    for options in {frozenset(options): options for options in (*learned, *given)}.values():
        yield f"{len(options):,} options: {json.dumps(options, ensure_ascii=False)}"
    if "schema" in config.task_settings:
        yield f"the schema: {_quoted(config.task_settings['schema'])}"
    if tokens := (config.backbone or {}).get("added_tokens"):
        yield f"the added tokens: {_quoted([token['content'] for token in tokens])}"
    if domains := config.training.get("domains"):
        yield f"the Hub datasets that it learned from: {_quoted(domains)}"
    if teachers := config.training.get("teachers"):
        yield f"its teachers: {_quoted([teacher['name'] for teacher in teachers])}"


def _quoted(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _WIDTH else f"{text[:_WIDTH]}... ({len(text):,} characters)"
