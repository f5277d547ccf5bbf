"""How much ranking a head loses when it sees only what a server lists, and not the model's states."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from rapcal_hf.backends import Decoding, Trace
from rapcal_hf.backends.backend import write_in_order
from rapcal_hf.baselines.fingerprints import values_digest
from rapcal_hf.benchmark.models import content_of, settled_key
from rapcal_hf.benchmark.pools import draw_pool, locate_set
from rapcal_hf.benchmark.results import Record, markdown_table, write_results
from rapcal_hf.benchmark.settings import Count, Name, Settings
from rapcal_hf.core.trace import RUNNER_UP
from rapcal_hf.data import Row, Table, read_table
from rapcal_hf.data.table import ABOUT_AN_ANSWER, without_columns
from rapcal_hf.data.values import PROMPT_COLUMNS
from rapcal_hf.modeling.opening import Model
from rapcal_hf.scoring.head import HeadScorer
from rapcal_hf.tasks import Task
from rapcal_hf.workflows import answer, fit
from studies._cached_model import CachedModel

_TASK = "short"
_HEADS = ("likelihood", "token_probs", "top_probs", "local")


class _Server(Settings):
    """A running server of the same model. Its answers are kept, so it is asked only once."""

    base_url: str
    sets: list[str]
    rows: Count = 1000


class _Settings(Settings):
    model: Name
    sets: dict[str, Name]
    rows: Count = 2000
    folds: Count = 3
    server: _Server | None = None


def run(config: Mapping[str, object], *, data_dir: Path, out: Path, cache_dir: Path) -> str:
    """Run the study: each row is scored by heads that were fitted on the other folds of its set."""
    settings, records = _Settings.read(config), []
    local, task = CachedModel(settings.model, _TASK, cache_dir), Task.named(_TASK)
    for name, file in settings.sets.items():
        table = read_table(locate_set(file, data_dir))
        pool = table.select(draw_pool(table, settings.rows))
        traces = write_in_order(local.backend, pool, task, Decoding())
        own = task.graded(pool.with_rows(map(_as_listed, pool, traces)))
        found = {**_column_heads(own, settings.folds), "local": _local_head(own, local, settings.folds)}
        records.append({"set": name, "replies": "the local model's", "rows": len(own), **found})
        if (server := settings.server) is not None and name in server.sets:
            theirs = _answers_of(server, settings.model, name, pool[: server.rows], cache_dir)
            found = {"set": name, "rows": len(theirs), **_column_heads(theirs, settings.folds)}
            for replies, judged in {"the server's": theirs, "each its own": own[: server.rows]}.items():
                records.append({**found, "replies": replies, "local": _local_head(judged, local, settings.folds)})
    return write_results(out, records, _markdown(records, settings.folds), {})


def _as_listed(row: Row, trace: Trace) -> Row:
    """The row that a server would give if it listed two alternatives for each token."""
    first, second = np.array(trace.token_probs), np.exp(trace.statistics[:-1, RUNNER_UP], dtype=float)
    return {
        **row,
        "prediction": trace.text,
        "likelihood": trace.likelihood,
        "token_probs": first.tolist(),
        "top_probs": np.column_stack([first, second]).tolist(),
    }


def _answers_of(server: _Server, model: str, name: str, questions: Table, cache_dir: Path) -> Table:
    """The server's answers, which are kept, with today's gold and labels, which are not."""
    asked = _asked(questions)
    exact = values_digest([server.base_url, model, content_of(model), asked])[:16]
    file = cache_dir / f"server-{exact}.jsonl"
    # An earlier version named the file after the set alone.
    earlier = cache_dir / f"{name}-{server.rows}.jsonl"
    if earlier.is_file() and _asked(read_table(earlier)) == asked:
        file = earlier if settled_key(cache_dir, earlier.name, None, exact) is None else file
    if not file.exists():
        answer(questions, out=file, base_url=server.base_url, api_model=model, api_options={"top_logprobs": True})
    replies = ({key: row[key] for key in ("prediction", *ABOUT_AN_ANSWER) if key in row} for row in read_table(file))
    rows = ({**without_columns(row, ["correct"]), **reply} for row, reply in zip(questions, replies, strict=True))
    return Task.named(_TASK).graded(questions.with_rows(rows))


def _asked(rows: Table) -> list[list[object]]:
    return [[row.get(column) for column in PROMPT_COLUMNS] for row in rows]


def _folds(rows: Table, count: int) -> list[tuple[Table, Table]]:
    """A pool has each question once, in an order that is drawn by hash."""
    others = ([index for index in range(len(rows)) if index % count != fold] for fold in range(count))
    return [(rows.select(training), rows[fold::count]) for fold, training in enumerate(others)]


def _mean_auroc(scored: Sequence[tuple[Sequence[float], Table]]) -> float:
    return float(np.mean([roc_auc_score([row["correct"] for row in test], scores) for scores, test in scored]))


def _column_heads(rows: Table, folds: int) -> Record:
    plain = rows.with_rows(without_columns(row, ["top_probs"]) for row in rows)
    found = {
        "likelihood": _mean_auroc([([row["likelihood"] for row in test], test) for _, test in _folds(rows, folds)])
    }
    for name, given in {"token_probs": plain, "top_probs": rows}.items():
        heads = [(_fitted(training), test) for training, test in _folds(given, folds)]
        found[name] = _mean_auroc([(head.score(test), test) for head, test in heads])
    return found


def _local_head(rows: Table, local: CachedModel, folds: int) -> float:
    scored = []
    for training, test in _folds(rows, folds):
        _fitted(training, scorer := local.scorer())
        scored.append(([row["confidence"] for row in scorer.score_rows(test)], test))
    return _mean_auroc(scored)


def _fitted(rows: Table, scorer: HeadScorer | None = None) -> Model:
    with redirect_stdout(sys.stderr):
        return fit(rows, model=scorer, held_out=0, save_strategy="no", disable_tqdm=True)


def _markdown(records: Sequence[Record], folds: int) -> str:
    header = ["set", "replies", "rows", *_HEADS, "local less top_probs"]
    rows = [
        [
            *(str(record[key]) for key in header[:3]),
            *(f"{100 * record[head]:.1f}" for head in _HEADS),
            f"{100 * (record['local'] - record['top_probs']):.1f}",
        ]
        for record in records
    ]
    about = (
        f"AUROC in percent, the mean of {folds} folds. For the local model's replies, `top_probs` are its two "
        "likeliest tokens. A server lists five, and answers otherwise, since its reply cannot be begun for it."
    )
    return f"{about}\n\n{markdown_table(header, rows)}"
