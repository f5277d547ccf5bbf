"""Answering a table through an OpenAI-compatible server, so that no answer is paid for twice."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from functools import partial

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

    def __init__(self, run: TableRun, api: ApiBackend, task: Task, decoding: Decoding) -> None:
        self._run, self._task, self._ask = run, task, partial(api.ask, task=task, decoding=decoding)
        v1 = backend_key(api) + decoding.digest() + (repr(task.settings) if task.settings else "")
        self.store = Store(run.work_folder, Key(PAID, [api.digest(), decoding.digest(), task.name, task.settings], v1))
        self._consecutive = 0  # Failures.

    def ask(self, skip_failed: bool) -> None:
        """Request an answer for every row that has none yet."""
        if self.store:
            logger.info("Resuming from the answers in %s.", self.store.folder)
        try:
            errors = list(self._errors())
        except RequestError as error:
            raise RequestError(f"{error}{self.store.resume_hint('answers')}") from None
        if not errors:
            return
        summary = f"{len(errors):,} of {self._run.total:,} rows got no answer. {errors[0]}"
        if len(errors) == self._run.usable:
            raise RequestError(summary)
        if not skip_failed:
            raise RequestError(f"{summary}{self.store.resume_hint('answers')} To go without them, add --skip-failed.")
        logger.warning("%s They are flagged `failed`.", summary)

    def answer(self, rows: Table, skip_failed: bool) -> Table:
        """These rows with their answers, for a caller whose next requests depend on them."""
        shown = self._task.shown_rows(rows)
        keys = [f"{self._prompt_key(row)}-1" for row in shown]
        distinct = {key: index for index, key in enumerate(keys)}
        try:
            self._fill(shown.select(distinct.values()), list(distinct), silent)
            for index, key in enumerate(keys):
                if ERROR in self.store[key] and not skip_failed:
                    raise RequestError(f"{rows.where(index)}: {self.store[key][ERROR]} To go on, add --skip-failed.")
        except RequestError as error:
            raise RequestError(f"{error}{self.store.resume_hint('answers')}") from None
        return rows.with_rows(map(self._answered, rows, keys))

    def answered_chunks(self) -> Iterator[Table]:
        for chunk, keys in self._keyed_chunks():
            yield chunk.with_rows(self._answered(row, keys[i]) if i in keys else row for i, row in enumerate(chunk))

    def _errors(self) -> Iterator[str]:
        """Send the requests, chunk by chunk, and yield the error of each row that fails."""
        with tqdm(total=self._run.total, initial=self._run.answered, desc="Answering", unit="row") as bar:
            for chunk, keys in self._keyed_chunks():
                # Earlier versions stored a whole chunk's outcomes together.
                for position, outcome in enumerate(self.store.get(digest(*chunk), ())):
                    if outcome and keys[position] not in self.store:
                        self.store.put(keys[position], outcome, chunk.umask)
                self._fill(self._task.shown_rows(chunk.select(keys)), list(keys.values()), bar.update)
                for position, key in keys.items():
                    if ERROR in (outcome := self.store[key]):
                        yield f"{chunk.where(position)}: {outcome[ERROR]}"

    def _fill(self, rows: Table, keys: list[str], advance: Advance) -> None:
        with closing(self.store.fill(rows, keys, self._ask, advance)) as outcomes:
            for index, outcome in outcomes:
                self._consecutive = self._consecutive + 1 if ERROR in outcome else 0
                if self._consecutive >= _MAX_CONSECUTIVE_FAILURES:
                    raise RequestError(
                        f"Stopped after {self._consecutive} failures in a row. {rows.where(index)}: {outcome[ERROR]}"
                    )

    def _prompt_key(self, row: Row) -> str:
        return digest(*map(row.get, (*PROMPT_COLUMNS, *self._task.input_columns, "sample")))[:32]

    def _keyed_chunks(self) -> Iterator[tuple[Table, dict[int, str]]]:
        """Each chunk, with the key of each unanswered position. A repeated prompt gets a request of its own."""
        occurrences = Counter[str]()
        for chunk in self._run.chunks():
            keys = {}
            unanswered = [i for i, row in enumerate(chunk) if row.get("prediction") is None and not is_set_aside(row)]
            for position, row in zip(unanswered, self._task.shown_rows(chunk.select(unanswered)), strict=True):
                occurrences[prompt := self._prompt_key(row)] += 1
                keys[position] = f"{prompt}-{occurrences[prompt]}"
            yield chunk, keys

    def _answered(self, row: Row, key: str) -> Row:
        if key not in self.store or ERROR in (outcome := self.store[key]):  # The input may have been edited since.
            return {**row, "flags": ["failed"]}
        reply = outcome["prediction"]
        flags = list(dict.fromkeys([*outcome["flags"], *self._task.flags(row, reply)]))
        return {**row, **outcome, "flags": flags, **self._task.columns(row, reply)}
