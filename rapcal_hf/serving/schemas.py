"""The bodies of requests and responses, which also make up the OpenAPI schema."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema, field_validator
from pydantic_core import PydanticCustomError

from rapcal_hf.core.flags import Outcome
from rapcal_hf.data import Row
from rapcal_hf.data.completions import Json
from rapcal_hf.errors import InputError
from rapcal_hf.scoring.best_of import MAX_BEST_OF

_WRAPPER_KEYS = {"name", "description", "strict", "schema"}
_TEXT = {"type": "string"}
_TEXTS = {"type": "array", "items": _TEXT}
_PROBABILITY = {"type": "number", "minimum": 0, "maximum": 1}
_PROBABILITIES = {"type": "array", "items": _PROBABILITY}
_COLUMNS = {
    "id": (_TEXT, "Comes back as it was sent."),
    "question": (_TEXT, "The question."),
    "context": ({"anyOf": [_TEXT, _TEXTS]}, "Passages that the answer should be supported by."),
    "messages": ({"type": "array", "items": {"type": "object"}}, "A conversation, in place of `question`."),
    "answers": (_TEXTS, "Gold answers. `/answer` grades against them."),
    "prediction": (_TEXT, "The answer."),
    "correct": ({"type": "boolean"}, "Whether `prediction` is correct."),
    "likelihood": (_PROBABILITY, "The joint probability of the answer's tokens."),
    "token_probs": (_PROBABILITIES, "For a head that has no backbone."),
    "top_probs": ({"type": "array", "items": _PROBABILITIES}, "The top probabilities at each token."),
    "raw_confidence": (_PROBABILITY, "An external score, for a head that has no backbone."),
    "confidence": (_PROBABILITY, "The probability that `prediction` is correct."),
    "scored_by": (_TEXT, "The fingerprint of the head that gave `confidence`."),
    "spans": ({"type": "array", "items": {"type": "object"}}, "The scored parts, each with any `evidence`."),
    "choices": (_TEXTS, "The options, for a task that reads them."),
    "choice_probs": (_PROBABILITIES, "Their probabilities, in the same order."),
    "schema": ({"type": "object"}, "The JSON Schema of the reply, for a task that reads one."),
    "final_answer": (_TEXT, "The result of a worked solution."),
    "abstain": ({"type": "boolean"}, "Whether `confidence` is below `min_confidence`."),
    "flags": (_TEXTS, "E.g. `empty`, `truncated` and `empty_context`."),
}
# Only described here: rows are checked by the parser that checks files, so that both accept the same.
TableRow = Annotated[
    Row,
    WithJsonSchema(
        {
            "type": "object",
            "description": "A row of the table. Other columns come back unchanged.",
            "properties": {name: {**kind, "description": text} for name, (kind, text) in _COLUMNS.items()},
            "additionalProperties": True,
        }
    ),
]


class ScoredRows(BaseModel):
    rows: list[TableRow]
    outcomes: list[Outcome] = Field(description="Each row's. Only the confidence of an `answer` is a probability.")


class ScoreRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    rows: list[TableRow]
    min_confidence: float | None = Field(None, ge=0, le=1, description="Adds `abstain`, true below this confidence.")
    scored_by: str | None = Field(
        None, max_length=200, description="The head that `min_confidence` is for. Any other rejects the request."
    )
    choices: list[str] | None = Field(None, description="The options of the rows that have none of their own.")
    reply_schema: Row | None = Field(None, alias="schema", description="The JSON Schema of the rows that have none.")


class AnswerRequest(ScoreRequest):
    overwrite: bool = Field(False, description="Replace given predictions. Otherwise they are kept and scored.")


class ChatRequest(BaseModel):
    """OpenAI's request. Fields that are not listed here go to the upstream as they are."""

    model_config = ConfigDict(extra="allow", strict=True, allow_inf_nan=False)

    messages: list[Json] = Field(min_length=1)
    model: str | None = None
    stream: bool | None = None
    stream_options: Json | None = None
    n: int | None = Field(None, ge=1)
    best_of: int | None = Field(None, ge=1, le=MAX_BEST_OF, description="Return the best of so many replies.")
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    seed: int | None = None
    stop: str | list[str] | None = None
    logprobs: bool | None = None
    top_logprobs: int | None = Field(None, ge=0)
    response_format: Json | None = None
    context: str | list[str] | None = Field(None, description="Passages that the reply should be supported by.")
    choices: list[str] | None = Field(None, description="The options, for a task that reads them.")

    @field_validator("context", mode="before")
    @classmethod
    def _is_text(cls, context: object) -> object:
        """Pydantic would name only the first type of the union."""
        passages = context if isinstance(context, list) else [context]
        if context is not None and not all(isinstance(passage, str) for passage in passages):
            message = 'Expected a string, or a list of strings with one for each passage: ["text", ...]'
            raise PydanticCustomError("context_type", message)
        return context

    @property
    def reply_schema(self) -> Json | None:
        """The JSON Schema that `response_format` asks for, if any."""
        match self.response_format:
            case None | {"type": "text"}:
                return None
            case {"type": "json_schema", "json_schema": {"schema": dict(schema)}}:
                return schema
            case {"type": "json_schema", "json_schema": {"schema": other}} if other is not None:
                pass
            case {"type": "json_object" | "json_schema", "schema": dict(schema)}:  # As llama.cpp takes it.
                return schema
            case {"type": "json_schema", "json_schema": dict(given)} if given.keys() - _WRAPPER_KEYS:
                return given  # A bare schema, or a tool. The task unwraps it, or rejects it.
            case {"type": "json_object"} | {"type": "json_schema", "json_schema": dict()}:
                return {"type": "object"}
        raise InputError("`response_format` must be `text`, `json_object`, or `json_schema` with its `schema`.")


class Health(BaseModel):
    status: str
    version: str
    fingerprint: str = Field(description="The head's fingerprint, which scored rows have in `scored_by`.")
    task: str = Field(description="The name of the head's task.")
    input_columns: list[str] = Field(description="The task's own columns, which a chat request may also carry.")
    default_columns: list[str] = Field(description="Those of them for which the head has a value of its own.")
    multi_turn: bool = Field(description="Whether the task's prompt suits conversations as well as single questions.")
    reads: str = Field(description="The head's backend: `backbone`, or the column that a head without one reads.")
    expects_context: bool = Field(description="Whether the head has a reader that checks replies against a context.")
    can_reply: bool = Field(description="Whether the chat route works: there is an upstream, or the head has a model.")
    atc_threshold: float | None = Field(description="Lets `rapcal adapt` estimate an accuracy from confidences.")
    min_confidence: float | None = Field(description="Below it a reply is marked `abstain`, or escalated.")
    max_rows: int
    max_body_bytes: int
    queued_rows: int
    finished_rows: int
    finished_batches: int


class ErrorDetail(BaseModel):
    detail: str


ROW_ERRORS: dict[int | str, Json] = {
    401: {"model": ErrorDetail, "description": "The server has an API key, and the request does not."},
    413: {"model": ErrorDetail, "description": "The body is too large."},
    422: {"model": ErrorDetail, "description": "The body or a row cannot be used, or `scored_by` is another head."},
    429: {"model": ErrorDetail, "description": "The queue is full. Try again after `Retry-After` seconds."},
}
