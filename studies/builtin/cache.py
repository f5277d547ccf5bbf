"""Keep the encoder's passes on disk, so that a stopped or repeated run pays for none twice."""

from pathlib import Path

from rapcal_hf.core.keys import Key
from rapcal_hf.core.store import Store
from rapcal_hf.grading.encoder import DEFAULT_ENCODER, DEFAULT_REVISION, open_encoder


class _Passes(Store):
    def __setitem__(self, key: str, value: list[float]) -> None:
        self.put(key, value)


def remember_passes(folder: Path) -> None:
    """Give the default encoder a memory in `folder`, which several processes may share."""
    open_encoder().memory = _Passes(Path(folder), Key("entailment", [DEFAULT_ENCODER, DEFAULT_REVISION]))  # type: ignore[assignment]
