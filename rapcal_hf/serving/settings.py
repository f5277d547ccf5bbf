"""The settings of a server. Nothing here needs the `serve` extra."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias, get_args

from rapcal_hf.backends.endpoints import Endpoint
from rapcal_hf.core.checks import check_count
from rapcal_hf.errors import InputError

# Whether a single user message is wrapped in the head's prompt, or left as the client sent it.
PromptSource: TypeAlias = Literal["head", "client"]


@dataclass(kw_only=True)
class ServerSettings:
    """The validated arguments of `serve`, which describes them."""

    api_key: str | None = field(repr=False)
    batch_size: int
    max_body_bytes: int = 1_000_000
    max_rows: int = 256
    max_queue_rows: int = 1024
    upstream: Endpoint | None
    escalation: Endpoint | None
    min_confidence: float | None
    scored_by: str | None = None
    prompt: PromptSource | None
    top_logprobs: bool

    def __post_init__(self) -> None:
        for name in ("batch_size", "max_body_bytes", "max_rows", "max_queue_rows"):
            check_count(getattr(self, name), name)
        # A request that the empty queue could not hold would be told to try again for ever.
        self.max_rows = min(self.max_rows, self.max_queue_rows)
        if self.escalation is not None and self.min_confidence is None:
            raise InputError("--escalate-to needs --min-confidence, the threshold. `rapcal threshold` finds one.")
        if self.top_logprobs and self.upstream is None:
            raise InputError("--top-logprobs logs an upstream's top logprobs. Give --upstream too.")
        if self.prompt not in (None, *get_args(PromptSource)):
            raise InputError(f"Expected --prompt to be head or client, found {self.prompt!r}.")
