"""Which model a name stands for today, told without loading it."""

import hashlib
import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from transformers import AutoConfig, PreTrainedConfig

from rapcal_hf.benchmark.results import stored
from rapcal_hf.core.checksums import file_checksum
from rapcal_hf.heads.storage import hub_options_in, unknown_model
from rapcal_hf.modeling.loading import cached_commit

# What a Trainer keeps beside the weights to go on training, which can be larger than they are.
_NOT_THE_MODEL = ("optimizer", "scheduler", "rng_state", "trainer_state", "README", ".")


def fetch_config(name: str, options: Mapping[str, object]) -> PreTrainedConfig:
    """A model's config. Fetching it also puts the newest commit in the Hub's cache."""
    try:
        return AutoConfig.from_pretrained(
            name, trust_remote_code=options.get("trust_remote_code"), **hub_options_in(options)
        )
    except (OSError, ValueError) as error:
        raise unknown_model(name, error) from error


def content_of(name: str, options: Mapping[str, object] | None = None) -> str | None:
    """A digest of a file or of a model's folder, or the commit of a Hub model on this machine. Else None."""
    options, path = options or {}, Path(os.path.expanduser(name))
    if os.path.isfile(path):
        return _file_digest(path)
    if name and os.path.isdir(folder := path / str(options.get("subfolder") or "")):
        files = [file for file in sorted(folder.iterdir()) if file.is_file()]
        digests = [(file.name, _file_digest(file)) for file in files if not file.name.startswith(_NOT_THE_MODEL)]
        return hashlib.sha256(repr(digests).encode()).hexdigest()
    return cached_commit(name, **options)


def model_version(name: str, options: Mapping[str, object], cache_dir: Path) -> object:
    """For the key of a model's passes: JSON that changes when, and only when, its files do."""
    content = content_of(name, options)
    listing = [[path.name, path.stat().st_size, path.stat().st_mtime_ns] for path in sorted(Path(name).glob("*"))]
    # The listing does not look into a subfolder, so there it vouches for nothing.
    return content if options.get("subfolder") else settled_key(cache_dir, name, listing, content)


def settled_key(cache_dir: Path, name: object, loose: object, exact: object) -> object:
    """`loose` for the first `exact` that it is seen with, from then on; and for any other, `exact` itself.

    Earlier versions kept passes under keys that missed some changes. This keeps those passes, and sees the changes.
    """
    folder = cache_dir / "keys"

    def choose() -> object:
        (first,) = stored(folder, ["loose", name, loose], lambda: [{"exact": exact}])
        return loose if first["exact"] == exact else exact

    return stored(folder, ["exact", name, exact], lambda: [{"key": choose()}])[0]["key"]


def _file_digest(path: Path) -> str:
    status = path.stat()
    return _hashed(path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@cache
def _hashed(path: Path, *stamp: int) -> str:
    """The stamp only spares a second reading: a copy can keep a file's size and its time of change."""
    return file_checksum(path)
