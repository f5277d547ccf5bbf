"""The bodies of requests and replies, which also make up the OpenAPI schema."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema

from rapcal_hf.data import Row

_TEXT = {"type": "string"}
_TEXTS = {"type": "array", "items": _TEXT}
_PROBABILITY = {"type": "number", "minimum": 0, "maximum": 1}
_PROBABILITIES = {"type": "array", "items": _PROBABILITY}
_COLUMNS = {
    "id": (_TEXT, "Comes back as it was sent."),
    "question": (_TEXT, "The question."),
    "context": ({"anyOf": [_TEXT, _TEXTS]}, "Passages that the answer should rest on."),
    "messages": ({"type": "array", "items": {"type": "object"}}, "A conversation, in place of `question`."),
    "answers": (_TEXTS, "Gold answers. `/answer` grades against them."),
    "prediction": (_TEXT, "The answer."),
    "correct": ({"type": "boolean"}, "Whether `prediction` is right."),
    "likelihood": (_PROBABILITY, "The joint probability of the answer's tokens."),
    "token_probs": (_PROBABILITIES, "For a head that has no backbone."),
    "top_probs": ({"type": "array", "items": _PROBABILITIES}, "Each token's likeliest, for a head that reads them."),
    "raw_confidence": (_PROBABILITY, "An outside score, for a head that has no backbone."),
    "confidence": (_PROBABILITY, "The probability that `prediction` is correct."),
    "scored_by": (_TEXT, "The fingerprint of the head that gave `confidence`."),
    "spans": ({"type": "array", "items": {"type": "object"}}, "The judged parts, if the head's task cuts replies."),
    "choices": (_TEXTS, "The options, for a head of the task `choice`."),
    "choice_probs": (_PROBABILITIES, "Their probabilities, in the same order."),
    "schema": ({"type": "object"}, "The JSON Schema of the reply, for a head of the task `json`."),
    "final_answer": (_TEXT, "The result of a worked solution."),
    "abstain": ({"type": "boolean"}, "Whether `confidence` is below `min_confidence`."),
    "flags": (_TEXTS, "Such as `empty`, `truncated` and `censored`."),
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


class Rows(BaseModel):
    rows: list[TableRow]


class ScoreRequest(Rows):
    model_config = ConfigDict(extra="forbid")

    min_confidence: float | None = Field(None, ge=0, le=1, description="Adds `abstain`, true below this confidence.")
    scored_by: str | None = Field(
        None, max_length=200, description="The head that `min_confidence` is for. Any other refuses."
    )
    choices: list[str] | None = Field(None, description="The options of the rows that have none of their own.")
    reply_schema: Row | None = Field(None, alias="schema", description="Likewise, their JSON Schema.")


class AnswerRequest(ScoreRequest):
    overwrite: bool = Field(False, description="Replace given predictions. Otherwise they are kept and scored.")


class Health(BaseModel):
    status: str
    version: str
    fingerprint: str = Field(description="The head's, which rows carry as `scored_by`.")
    task: str = Field(description="What the head judges, such as `short`.")
    reads: str = Field(description="The head's backend: `backbone`, or the column that a head without one reads.")
    atc_threshold: float | None = Field(description="Lets `rapcal adapt` estimate an accuracy from confidences.")
    min_confidence: float | None = Field(description="Below it a reply is marked `abstain`, or escalated.")
    max_rows: int
    max_body_bytes: int
    queued_rows: int
    finished_rows: int
    finished_batches: int


class Refusal(BaseModel):
    detail: str
