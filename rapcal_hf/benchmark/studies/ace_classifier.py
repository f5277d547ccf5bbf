"""ACE on the logits of a text classifier, between files that have `text` and `label`."""

import hashlib
import json
import random
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from rapcal_hf._atomic import atomic_file
from rapcal_hf._checks import Floats, as_vector, check_fraction
from rapcal_hf.benchmark.studies._ace_report import run_ace_study
from rapcal_hf.benchmark.studies._ace_trials import AceSettings, ScoredSet
from rapcal_hf.benchmark.studies._common import read_settings
from rapcal_hf.data import read_table
from rapcal_hf.errors import InputError

_BATCH_SIZE = 32


@dataclass(frozen=True, kw_only=True)
class _Settings(AceSettings):
    model: str
    revision: str | None = None


@dataclass(frozen=True)
class _SetSpec:
    file: str
    typos: float = 0.0


def add_typos(text: str, rate: float) -> str:
    """Swap two neighbouring letters in about `rate` of the words. A text always gets the same typos."""
    rng = random.Random(text)

    def garble(match: re.Match[str]) -> str:
        word = match[0]
        chance, at = rng.random(), rng.randrange(len(word) - 1)
        return word[:at] + word[at + 1] + word[at] + word[at + 2 :] if chance < rate else word

    return re.sub(r"[^\W\d_]{3,}", garble, text)


def _classify(texts: Sequence[str], model_id: str, revision: str | None) -> Floats:
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model_id, revision=revision)
    model = AutoModelForSequenceClassification.from_pretrained(model_id, revision=revision, dtype=torch.float32)
    # Texts of like length share a batch, so that little time goes on padding.
    order = np.argsort([len(ids) for ids in tokenizer(list(texts), truncation=True)["input_ids"]])
    logits = np.empty((len(texts), model.config.num_labels))
    with torch.inference_mode():
        for start in tqdm(range(0, len(texts), _BATCH_SIZE), desc="Classifying", unit="batch", disable=None):
            rows = order[start : start + _BATCH_SIZE]
            batch = tokenizer([texts[i] for i in rows], padding=True, truncation=True, return_tensors="pt")
            logits[rows] = model(**batch).logits.numpy()
    return logits


def cached_logits(texts: Sequence[str], model_id: str, revision: str | None, cache_dir: Path) -> Floats:
    """Return the classifier's logits, computing them only if this model has not met these texts before."""
    files = sorted(Path(model_id).iterdir()) if Path(model_id).is_dir() else []
    local_state = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    key = hashlib.sha256(json.dumps([model_id, revision, local_state, list(texts)]).encode()).hexdigest()
    path = cache_dir / "classifier_logits" / f"{key[:32]}.npy"
    if not path.exists():
        logits = _classify(texts, model_id, revision)
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_file(path) as temporary, temporary.open("wb") as stream:
            np.save(stream, logits)
    return np.load(path)


def _read(entry: Any, settings: _Settings, data_dir: Path, cache_dir: Path) -> ScoredSet:
    spec = read_settings(_SetSpec, entry if isinstance(entry, Mapping) else {"file": str(entry)})
    check_fraction(spec.typos, "typos")
    table = read_table(data_dir / spec.file)
    table.require("text", "label", hint="This study needs texts, each with the number of its true class.")
    texts = [str(row["text"]) for row in table]
    try:
        labels = as_vector([row["label"] for row in table], "label")
        garbled = [add_typos(text, spec.typos) for text in texts]
        return ScoredSet(cached_logits(garbled, settings.model, settings.revision, cache_dir), labels, texts)
    except InputError as error:
        raise InputError(f"{table.source}: {error}") from error


def run(config: Mapping[str, Any], *, data_dir: Path, out: Path, cache_dir: Path) -> str:
    """Run the study. The classifier's logits are kept in `cache_dir`."""
    settings = read_settings(_Settings, config)
    sets = {name: _read(entry, settings, data_dir, cache_dir) for name, entry in settings.sets.items()}
    sources = settings.sources or list(sets)
    columns = {"in distribution": [(source, source) for source in sources]}
    for target in sets:
        if shifts := [(source, target) for source in sources if source != target]:
            columns[str(target)] = shifts
    return run_ace_study(sets, columns, settings, out)
