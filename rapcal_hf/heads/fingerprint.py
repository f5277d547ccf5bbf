"""The hash that links a confidence or a threshold to its head. Nothing here needs torch."""

import hashlib
import json
import os
from collections.abc import Mapping
from typing import Unpack

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from rapcal_hf.errors import HeadError
from rapcal_hf.heads import storage
from rapcal_hf.heads.config import HeadConfig


def fingerprint_of(config: HeadConfig, weights: Mapping[str, np.ndarray]) -> str:
    """Sixteen characters that change whenever the head's confidences do. Stored rows hold them: never redefine it."""
    digest = hashlib.sha256(f"{config.reads} {float(config.shift)} {float(config.temperature)}".encode())
    if config.options:
        digest.update(json.dumps(config.options, sort_keys=True).encode())
    if config.readers:
        digest.update(json.dumps(config.readers, sort_keys=True).encode())
    if config.adapter_digest:
        digest.update(config.adapter_digest.encode())
    for name in sorted(weights):
        digest.update(weights[name].astype("<f4").tobytes())
    # It starts with a letter, so that no spreadsheet takes it for a number.
    return "f" + digest.hexdigest()[:15]


def read_fingerprint(name: str | os.PathLike[str], **hub_options: Unpack[storage.HubOptions]) -> str:
    """The fingerprint of a saved head, in a folder or on the Hub."""
    folder = storage.require_head(name, **hub_options)
    config, path = storage.read_config(folder), folder / storage.WEIGHTS_FILE
    try:
        weights = load_file(path)
    except (OSError, SafetensorError) as error:
        raise HeadError(f"Could not read {path}: {error}. Copy or download the head again.") from error
    for file in storage.tensor_files(folder):  # Including the adapter's, whose digest is in the config.
        storage.require_intact(file)
    return fingerprint_of(config, weights)
