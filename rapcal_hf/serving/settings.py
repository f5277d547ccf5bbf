"""Where a gateway sends requests, and when. Nothing here needs the `serve` extra."""

import math
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, get_args

from rapcal_hf.backends.endpoints import FlagNames, checked_url, key_from_environment
from rapcal_hf.errors import InputError

DEFAULT_TIMEOUT = 120.0
# Whose prompt a lone user message is asked in.
Wording: TypeAlias = Literal["head", "client"]


@dataclass(frozen=True)
class Endpoint:
    """An OpenAI-compatible server. Without a `model`, each request names its own."""

    url: str
    model: str | None
    key: str | None = field(repr=False)
    timeout: float

    @classmethod
    def given(
        cls, url: str | None, model: str | None, key_env: str | None, usual_env: str, timeout: float, flags: FlagNames
    ) -> "Endpoint | None":
        """The server that these settings describe, if any."""
        if url is None:
            if model is not None or key_env is not None:
                raise InputError(f"{flags.key if model is None else flags.model} needs {flags.url}, the server's URL.")
            return None
        if not 0 < timeout < math.inf:
            raise InputError(f"Expected {flags.timeout} to be a number of seconds above 0, found {timeout}.")
        url = checked_url(url, flags.url, "http://127.0.0.1:8080/v1")
        return cls(url, model, key_from_environment(key_env, usual_env, flags.key), timeout)


@dataclass(frozen=True)
class GatewaySettings:
    """The arguments of `serve` that say what becomes of a chat request."""

    upstream: Endpoint | None = None
    larger: Endpoint | None = None
    min_confidence: float | None = None
    wording: Wording | None = None
    top_logprobs: bool = False

    def __post_init__(self) -> None:
        if self.larger is not None and self.min_confidence is None:
            raise InputError("--escalate-to needs --min-confidence, the cut. `rapcal threshold` finds one.")
        if self.top_logprobs and self.upstream is None:
            raise InputError("--top-logprobs records what an upstream lists. Give --upstream too.")
        if self.wording not in (None, *get_args(Wording)):
            raise InputError(f"Expected --prompt to be head or client, found {self.wording!r}.")
