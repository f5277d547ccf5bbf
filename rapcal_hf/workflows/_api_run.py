"""Answering a table through an OpenAI-compatible server, so that no answer is paid for twice."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import starmap

from tqdm.auto import tqdm

from rapcal_hf.backends.api import ApiBackend
from rapcal_hf.backends.backend import Decoding
from rapcal_hf.backends.endpoints import RequestError
from rapcal_hf.core.keys import Key, digest
from rapcal_hf.core.keys_v1 import backend_key
from rapcal_hf.core.rows import Advance, silent
from rapcal_hf.core.store import ERROR, PAID, Store
from rapcal_hf.data import Row, Table
from rapcal_hf.data.table import is_set_aside
from rapcal_hf.data.values import PROMPT_COLUMNS
from rapcal_hf.tasks import Task
from rapcal_hf.workflows._table_runs import TableRun

logger = logging.getLogger(__name__)
# After this many consecutive failures, the fault lies with the server and not with the rows.
_MAX_CONSECUTIVE_FAILURES = 20


class ApiRun:
    """Stores each reply's columns, or its error, keyed by its prompt. A table may be sorted or grow between runs."""

    def __init__(self, run: TableRun, api: ApiBackend, task: Task, decoding: Decoding, skip_failed: bool) -> None:
        self._run, self._task, self._ask = run, task, partial(api.ask, task=task, decoding=decoding)
        v1 = backend_key(api) + decoding.digest() + (repr(task.settings) if task.settings else "")
        self.store = Store(run.work_folder, Key(PAID, [api.digest(), decoding.digest(), task.name, task.settings], v1))
        self._skip_failed, self._consecutive = skip_failed, 0

    def ask(self) -> None:
        """Request an answer for every row that has none yet."""
        if self.store:
            logger.info("Resuming from the answers in %s.", self.store.folder)
        errors: list[str] = []
        with tqdm(total=self._run.total, initial=self._run.answered, desc="Answering", unit="row") as bar:
            for chunk, keys in self._keyed_chunks():
                # Earlier versions stored a whole chunk's outcomes together.
                for position, outcome in enumerate(self.store.get(digest(*chunk), ())):
                    if outcome and keys[position] not in self.store:
                        self.store.put(keys[position], outcome, chunk.umask)
                errors += self._fill(chunk, keys, bar.update)
        if not errors:
            return
        summary = f"{len(errors):,} of {self._run.total:,} rows got no answer. {errors[0]}"
        if len(errors) == self._run.usable:
            raise RequestError(summary)
        self._skip(summary, "They are flagged `failed`.")

    def answer(self, rows: Table) -> Table:
        """These rows with their answers, for a caller whose next requests depend on them."""
        keys = {position: f"{prompt}-1" for position, prompt in self._prompts(rows)}
        if errors := self._fill(rows, keys, silent):
            summary = f"{len(errors):,} of a batch's {len(keys):,} requests got no answer. {errors[0]}"
            self._skip(summary, "A row whose first request fails is flagged `failed`.")
        return self._with_answers(rows, keys)

    def answered_chunks(self) -> Iterator[Table]:
        return starmap(self._with_answers, self._keyed_chunks())

    def _skip(self, summary: str, consequence: str) -> None:
        if not self._skip_failed:
            raise RequestError(f"{summary}{self.store.resume_hint('answers')} To go without them, add --skip-failed.")
        logger.warning("%s %s", summary, consequence)

    def _fill(self, chunk: Table, keys: dict[int, str], advance: Advance) -> list[str]:
        """Send one request for each key that has no answer, and return the error of each row that fails."""
        distinct = {key: position for position, key in keys.items()}
        rows = self._task.shown_rows(chunk.select(distinct.values()))
        try:
            with closing(self.store.fill(rows, list(distinct), self._ask, advance)) as outcomes:
                for index, outcome in outcomes:
                    self._consecutive = self._consecutive + 1 if ERROR in outcome else 0
                    if self._consecutive >= _MAX_CONSECUTIVE_FAILURES:
                        cause = f"{rows.where(index)}: {outcome[ERROR]}"
                        raise RequestError(f"Stopped after {self._consecutive} failures in a row. {cause}")
        except RequestError as error:
            raise RequestError(f"{error}{self.store.resume_hint('answers')}") from None
        return [f"{chunk.where(i)}: {found[ERROR]}" for i, key in keys.items() if ERROR in (found := self.store[key])]

    def _prompts(self, chunk: Table) -> Iterator[tuple[int, str]]:
        """The position of each unanswered row, with a hash of its request."""
        unanswered = [i for i, row in enumerate(chunk) if row.get("prediction") is None and not is_set_aside(row)]
        for position, row in zip(unanswered, self._task.shown_rows(chunk.select(unanswered)), strict=True):
            yield position, digest(*map(row.get, (*PROMPT_COLUMNS, *self._task.input_columns, "sample")))[:32]

    def _keyed_chunks(self) -> Iterator[tuple[Table, dict[int, str]]]:
        """Each chunk, with the key of each unanswered position. A repeated prompt gets a request of its own."""
        occurrences = Counter[str]()
        for chunk in self._run.chunks():
            keys = {}
            for position, prompt in self._prompts(chunk):
                occurrences[prompt] += 1
                keys[position] = f"{prompt}-{occurrences[prompt]}"
            yield chunk, keys

    def _with_answers(self, chunk: Table, keys: dict[int, str]) -> Table:
        return chunk.with_rows(self._answered(row, keys[i]) if i in keys else row for i, row in enumerate(chunk))

    def _answered(self, row: Row, key: str) -> Row:
        if key not in self.store or ERROR in (outcome := self.store[key]):  # The input may have been edited since.
            return {**row, "flags": ["failed"]}
        reply = outcome["prediction"]
        flags = list(dict.fromkeys([*outcome["flags"], *self._task.flags(row, reply)]))
        return {**row, **outcome, "flags": flags, **self._task.columns(row, reply)}
