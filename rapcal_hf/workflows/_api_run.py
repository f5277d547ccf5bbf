"""Taking a table through an OpenAI-compatible server, so that no answer is paid for twice."""

import logging
from collections.abc import Iterator
from contextlib import closing

from rapcal_hf.backends.api import ERROR, ApiBackend
from rapcal_hf.backends.backend import Decoding
from rapcal_hf.backends.endpoints import RequestError
from rapcal_hf.core.keys import Key
from rapcal_hf.core.keys_v1 import backend_key
from rapcal_hf.core.rows import Advance
from rapcal_hf.data import Row, Table
from rapcal_hf.data.journal import PAID, Journal
from rapcal_hf.tasks import Task
from rapcal_hf.workflows._table_runs import TableRun

logger = logging.getLogger(__name__)
# After this many failures in a row, the fault lies with the server and not with the rows.
_MOST_FAILURES_IN_A_ROW = 20


class ApiRun:
    """Keeps one outcome for each row in the journal: its new columns, its error, or nothing if it was not asked."""

    def __init__(self, run: TableRun, api: ApiBackend, task: Task, decoding: Decoding) -> None:
        self._run, self._api, self._task, self._decoding = run, api, task, decoding
        v1 = backend_key(api) + decoding.digest() + (repr(task.settings) if task.settings else "")
        self.journal = Journal(run.out, Key(PAID, [api.digest(), decoding.digest(), task.name, task.settings], v1))
        self._failures_in_a_row = 0

    def ask(self, skip_failed: bool) -> None:
        """Ask for every row that has no answer yet."""
        run = self._run
        try:
            self.journal.run(run.chunks(), self._step, title="Answering", total=run.total, is_final=_is_answer)
        except RequestError as error:
            raise RequestError(f"{error}{self._how_to_go_on()}") from None
        failed, first = 0, ""
        for chunk, outcomes in self._outcomes():
            for position in (position for position, outcome in enumerate(outcomes) if ERROR in outcome):
                failed, first = failed + 1, first or f"{chunk.where(position)}: {outcomes[position][ERROR]}"
        if failed:
            summary = f"{failed:,} of {run.total:,} rows got no answer. {first}"
            if failed == run.total:
                raise RequestError(summary)
            if not skip_failed:
                raise RequestError(f"{summary}{self._how_to_go_on()} To go without them, add --skip-failed.")
            logger.warning("%s They are flagged `failed`.", summary)

    def answered_chunks(self) -> Iterator[Table]:
        for chunk, outcomes in self._outcomes():
            columns = ({"flags": ["failed"]} if ERROR in outcome else outcome for outcome in outcomes)
            yield chunk.with_rows({**row, **new} for row, new in zip(chunk, columns, strict=True))

    def _step(self, rows: Table, earlier: list[Row], advance: Advance) -> Iterator[tuple[int, Row]]:
        asked = [position for position, row in enumerate(rows) if row.get("prediction") is None]
        advance(len(rows) - len(asked))
        shown = self._task.shown_rows(rows.select(asked))
        with closing(self._api.ask(shown, self._task, self._decoding)) as outcomes:
            for index, found in outcomes:
                position = asked[index]
                advance(1)
                if _is_answer(found):
                    self._failures_in_a_row = 0
                    row, text = rows[position], found["prediction"]
                    flags = list(dict.fromkeys([*found["flags"], *self._task.flags(row, text)]))
                    yield position, {**found, "flags": flags, **self._task.columns(row, text)}
                    continue
                yield position, found
                # Rows that are known to fail must not keep a rerun from reaching the others.
                self._failures_in_a_row += ERROR not in earlier[position]
                if self._failures_in_a_row >= _MOST_FAILURES_IN_A_ROW:
                    raise RequestError(
                        f"Stopped after {self._failures_in_a_row} failures in a row. {rows.where(position)}: "
                        f"{found[ERROR]}"
                    )

    def _outcomes(self) -> Iterator[tuple[Table, list[Row]]]:
        for index, chunk in enumerate(self._run.chunks()):
            yield chunk, self.journal.get(index, chunk) or [{} for _ in chunk]

    def _how_to_go_on(self) -> str:
        if self.journal.folder is None or not any(any(map(_is_answer, found)) for _, found in self._outcomes()):
            return ""
        return f" The answers so far are kept in {self.journal.folder}: repeat the command to ask for the rest."


def _is_answer(outcome: Row) -> bool:
    return "prediction" in outcome
