"""What confidences add to the time of generating a reply, and how their memory grows with it."""

import time
import tracemalloc
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from rapcal_hf.backends import Decoding
from rapcal_hf.backends.backend import write_in_order
from rapcal_hf.backends.local import LocalBackend
from rapcal_hf.benchmark.pools import draw_pool
from rapcal_hf.benchmark.results import Record
from rapcal_hf.data import Row, Table, read_table
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.tasks import Task
from studies.chat.scores import TASK, Reader
from studies.chat.settings import Cost


def measure_cost(wanted: Cost, reader: Reader, data_dir: Path) -> list[Record]:
    """Time the same replies with and without a head, and read one reply at two lengths."""
    table = read_table(data_dir / wanted.file)
    asked = [{key: table[at][key] for key in ("question", "context")} for at in draw_pool(table, wanted.rows)]
    model, head = reader.model.backend.model, reader.bundled_head
    scorer = HeadScorer(head, LocalBackend(model.backbone, model.tokenizer, TASK.prompt, head.config.layers))
    works = {"no passage": [{"question": row["question"]} for row in asked], "with a passage": asked}
    records = [
        {"what": f"time added, {name}", "unit": "%", "value": _time_added(Table(rows), scorer, wanted)}
        for name, rows in works.items()
    ]
    for repeats in 1, 4:
        row = {**asked[0], "prediction": " ".join([table[0]["prediction"]] * repeats)}
        tokens = len(model.tokenizer.tokenize(row["prediction"]))
        records.append({"what": f"memory, {tokens} tokens", "unit": "MB", "value": _peak(row, scorer) / 1e6})
    return records


def _time_added(rows: Table, scorer: HeadScorer, wanted: Cost) -> float:
    """The median over rounds, in CPU time. The plain side reads no states, cuts no sentences and has no contrast."""
    own = scorer.backend
    assert isinstance(own, LocalBackend)
    plain, decoding = LocalBackend(own.backbone, own.tokenizer, own.prompt), Decoding(wanted.max_new_tokens)
    sides: Sequence[tuple[LocalBackend, Callable[[Table], object]]] = (
        (plain, lambda part: write_in_order(plain, part, Task(), decoding)),
        (own, lambda part: scorer.score_rows(part, decoding=decoding)),
    )
    seconds = np.zeros((wanted.rounds, len(sides)))
    for backend, _ in sides:
        backend.next_token_log_probs([{"question": "Ready?"}], [0])  # An engine's first pass tries the backbone out.
    for turn, side in np.ndindex(seconds.shape):
        backend, write = sides[side]
        backend.clear_cache()
        start = time.process_time()
        write(rows)
        seconds[turn, side] = time.process_time() - start
    return float(100 * np.median(seconds[:, 1] / seconds[:, 0] - 1))


def _peak(row: Row, scorer: HeadScorer) -> int:
    """The most bytes in Python's objects and NumPy's arrays, which hold the trace. The model's tensors are apart."""
    tracemalloc.start()
    try:
        scorer.score_rows(Table([row]))
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
