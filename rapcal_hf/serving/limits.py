"""How much a server accepts."""

from dataclasses import asdict, dataclass

from rapcal_hf.errors import InputError


@dataclass(frozen=True)
class Limits:
    """Beyond these a request gets HTTP 413, 422 and 429."""

    max_body_bytes: int = 1_000_000
    max_rows: int = 256
    max_queue_rows: int = 1024

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if value < 1:
                raise InputError(f"Expected {name} to be at least 1, found {value}.")
        # A request that the empty queue could not hold would be told to try again for ever.
        object.__setattr__(self, "max_rows", min(self.max_rows, self.max_queue_rows))
