"""A source head that is reachable only through `rapcal serve`."""

import secrets

from rapcal_hf.backends.client import Client
from rapcal_hf.backends.endpoints import SERVER_KEY_VARIABLE, Endpoint, FlagNames, RequestError, ServerError
from rapcal_hf.core.rows import Advance, silent
from rapcal_hf.core.trace import PROBABILITY_COLUMNS
from rapcal_hf.data import Row, Table
from rapcal_hf.data.scores import with_confidence, without_evidence
from rapcal_hf.data.values import PROMPT_COLUMNS
from rapcal_hf.errors import InputError
from rapcal_hf.heads.transfer import SourceSummary, is_summary
from rapcal_hf.tasks import Task

_FLAGS = FlagNames(url="--source", key_variable=SERVER_KEY_VARIABLE, example_url="http://127.0.0.1:8000")
# Only these and the task's `input_columns` leave the machine: never labels, nor the user's other columns.
_SENT_COLUMNS = ("id", *PROMPT_COLUMNS, "prediction", "token_probs", "top_probs", "token_offsets", "raw_confidence")
_REQUEST_ROWS = 64
_TIMEOUT_SECONDS, _QUEUE_SECONDS = 600, 300


class ServedScorer:
    """The `Scorer` of a served head. The constructor checks the address and the key, before any work is done.

    Attributes:
        reads: What the served head reads: `backbone`, or a column such as `token_probs` or `prediction`.
        atc_threshold: The served head's, if it has one.
    """

    def __init__(self, url: str, api_key_env: str | None = None) -> None:
        endpoint = Endpoint(url, None, api_key_env, _TIMEOUT_SECONDS, _FLAGS)
        # Scoring changes nothing on the server, so a POST may be retried.
        self.url, self._client = endpoint.url, Client(endpoint, max_retries=2, queue_seconds=_QUEUE_SECONDS)
        try:
            health = self._request("/health")
            self._request("/score", {"rows": []})
        except ServerError as error:
            if error.kind != "invalid_reply" and error.status != 404:
                raise RequestError(f"{error} {endpoint.advice_for(error)}".strip()) from None
            health = {}
        if not (isinstance(health.get("reads"), str) and isinstance(health.get("max_rows"), int)):
            raise RequestError(f"{self.url} does not reply as `rapcal serve` does. Give the address that it printed.")
        self.reads, self._request_rows = health["reads"], max(1, min(health["max_rows"], _REQUEST_ROWS))
        self.atc_threshold: float | None = health.get("atc_threshold")
        # Without a fingerprint, a resumed run cannot tell whether the server still has the same head.
        self._head = str(health.get("fingerprint") or secrets.token_hex(8))
        # The locally installed task decides what is sent, so that a server cannot ask for a column.
        self._task = Task.named(health["task"]) if health.get("task") in Task.names() else Task()
        self._columns = (*_SENT_COLUMNS, *self._task.input_columns)

    def summary(self) -> SourceSummary | None:
        """The served head's, if it has one. A server of an earlier release has none."""
        try:
            summary = self._request("/summary").get("summary")
        except ServerError as error:
            if error.status == 404:
                return None
            raise RequestError(str(error)) from None
        if summary is not None and not is_summary(summary):
            raise RequestError(f"{self.url}/summary sent no valid summary. Run the same release on both machines.")
        return summary

    def digest(self) -> str:
        return f"{self.url} {self._head}"

    def check(self, rows: Table, *, answered: bool = True) -> None:
        if self.reads in PROBABILITY_COLUMNS:
            rows.require(self.reads, hint=f"The source has no backbone and reads `{self.reads}`.")
        elif answered:
            if self.reads != "prediction":
                rows.require("question")
            rows.require("prediction", hint="The source scores the target model's answers. Give a model, or add them.")

    def score_rows(self, rows: Table, advance: Advance = silent) -> list[Row]:
        scored: list[Row] = []
        for start in range(0, len(rows), self._request_rows):
            scored += self._score_part(rows[start : start + self._request_rows])
            advance(len(scored) - start)
        return scored

    def _score_part(self, part: Table) -> list[Row]:
        sent = [
            {**{column: row[column] for column in self._columns if row.get(column) is not None}, "position": position}
            for position, row in enumerate(part)
        ]
        try:
            rows = self._request("/score", {"rows": sent}).get("rows", [])
        except (ServerError, InputError) as error:
            # Halving gets under a size limit, and finds the one row that is rejected.
            if (isinstance(error, InputError) or error.status in (413, 422)) and len(part) > 1:
                return self._score_part(part[: len(part) // 2]) + self._score_part(part[len(part) // 2 :])
            raise RequestError(f"{part.where(0)}: {error}") from None
        try:
            is_aligned = [row["position"] for row in rows] == list(range(len(part)))
            is_usable = is_aligned and all(0 <= row["confidence"] <= 1 for row in rows)
        except (KeyError, TypeError):
            is_usable = False
        if not is_usable:
            raise RequestError(f"{part.where(0)}: {self.url} did not reply with one confidence per row, in order.")
        return [self._with_reply(own, theirs) for own, theirs in zip(part, rows, strict=True)]

    def _request(self, path: str, body: Row | None = None) -> Row:
        with self._client.in_background() as portal:
            return portal.call(self._client.request, path, body)

    def _with_reply(self, row: Row, reply: Row) -> Row:
        spans = {"spans": reply["spans"]} if "spans" in reply else {}
        flags = [*self._task.standing_flags(row), *(reply["flags"] if isinstance(reply.get("flags"), list) else ())]
        row = {**without_evidence(row), **spans, "flags": list(dict.fromkeys(map(str, flags)))}
        return with_confidence(row, float(reply["confidence"]), reply.get("scored_by"), reply.get("task"))
