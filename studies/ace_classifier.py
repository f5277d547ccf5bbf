"""ACE on the logits of a text classifier, between files that have `text` and `label`."""

import random
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from tqdm.auto import tqdm
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from rapcal_hf.benchmark.models import fetch_config, model_version, stored
from rapcal_hf.benchmark.settings import Fraction, Name, Settings
from rapcal_hf.core.checks import Floats, as_vector
from rapcal_hf.data import read_table
from rapcal_hf.errors import InputError
from studies._ace_report import ACE_PLOTS, run_ace_study
from studies._ace_trials import AceSettings, ScoredSet

PLOTS = ACE_PLOTS
_BATCH_SIZE = 32


class _Settings(AceSettings):
    model: Name
    revision: str | None = None


class _SetSpec(Settings):
    file: Name
    typos: Fraction = 0.0


def add_typos(text: str, rate: float) -> str:
    """Swap two neighbouring letters in about `rate` of the words. A text always gets the same typos.

    >>> add_typos("a good film", 1)
    'a ogod iflm'
    """
    rng = random.Random(text)

    def garble(match: re.Match[str]) -> str:
        word = match[0]
        chance, at = rng.random(), rng.randrange(len(word) - 1)
        return word[:at] + word[at + 1] + word[at] + word[at + 2 :] if chance < rate else word

    return re.sub(r"[^\W\d_]{3,}", garble, text)


def _classify(texts: Sequence[str], model_id: str, revision: str | None) -> Floats:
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
    fetch_config(model_id, options := {"revision": revision})
    key = [model_id, revision, model_version(model_id, options, cache_dir), list(texts)]
    (found,) = stored(cache_dir / "logits", key, lambda: [{"logits": _classify(texts, model_id, revision)}])
    return found["logits"]


def _read(entry: object, settings: _Settings, data_dir: Path, cache_dir: Path) -> ScoredSet:
    spec = _SetSpec.read(entry if isinstance(entry, Mapping) else {"file": str(entry)})
    table = read_table(data_dir / spec.file)
    table.require("text", "label", hint="This study needs texts, each with the number of its true class.")
    texts = [str(row["text"]) for row in table]
    try:
        labels = as_vector([row["label"] for row in table], "label")
        garbled = [add_typos(text, spec.typos) for text in texts]
        return ScoredSet(cached_logits(garbled, settings.model, settings.revision, cache_dir), labels, texts)
    except InputError as error:
        raise InputError(f"{table.source}: {error}") from error


def run(config: Mapping[str, object], *, data_dir: Path, out: Path, cache_dir: Path) -> str:
    """Run the study. The classifier's logits are kept in `cache_dir`."""
    settings = _Settings.read(config)
    sets = {name: _read(entry, settings, data_dir, cache_dir) for name, entry in settings.sets.items()}
    sources = settings.sources or list(sets)
    columns = {"in distribution": [(source, source) for source in sources]}
    for target in sets:
        if shifts := [(source, target) for source in sources if source != target]:
            columns[str(target)] = shifts
    return run_ace_study(sets, columns, settings, out)
