"""A source head that is reachable only through `rapcal serve`."""

import secrets
from typing import Any

import requests
from requests.adapters import HTTPAdapter, Retry

from rapcal_hf.backends.endpoints import (
    SERVER_KEY_VARIABLE,
    RequestError,
    checked_url,
    key_from_environment,
    quotable,
)
from rapcal_hf.core.rows import Advance, silent
from rapcal_hf.core.trace import PROBABILITY_COLUMNS
from rapcal_hf.data import Row, Table
from rapcal_hf.data.scores import with_confidence

# Labels and the user's other columns never leave the machine.
_SENT_COLUMNS = (
    *("id", "question", "context", "messages", "choices", "schema", "prediction"),
    *("token_probs", "top_probs", "token_offsets", "raw_confidence"),
)
_REQUEST_ROWS = 64
_SECONDS_TO_CONNECT, _SECONDS_TO_REPLY = 10, 600
# Scoring changes nothing on the server, so a POST may be repeated. A full queue gets about five minutes.
_RETRY = Retry(
    total=None,
    connect=2,
    read=2,
    other=0,
    status=300,
    status_forcelist=(429,),
    allowed_methods=None,
    backoff_factor=0.5,
    backoff_max=1,
    raise_on_status=False,
)


class ServedScorer:
    """The `Scorer` of a served head. Making one checks the address and the key, before any work is done.

    Attributes:
        reads: What the served head reads: `backbone`, `token_probs` or `raw_confidence`.
        atc_threshold: The served head's, if it has one.
    """

    def __init__(self, url: str, api_key_env: str | None = None) -> None:
        self.url = checked_url(url, "--source", "http://127.0.0.1:8000")
        self._key = key_from_environment(api_key_env, SERVER_KEY_VARIABLE)
        health = self._json(self._send("GET", "/health"))
        if not (isinstance(health.get("reads"), str) and isinstance(health.get("max_rows"), int)):
            raise self._not_ours()
        self.reads, self._request_rows = health["reads"], max(1, min(health["max_rows"], _REQUEST_ROWS))
        self.atc_threshold: float | None = health.get("atc_threshold")
        # Unless the server names its head, nothing shows that a stopped run asked the same one.
        self._head = str(health.get("fingerprint") or secrets.token_hex(8))
        self._json(self._send("POST", "/score", {"rows": []}))

    def digest(self) -> str:
        return f"{self.url} {self._head}"

    def check(self, rows: Table, *, answered: bool = True) -> None:
        if self.reads in PROBABILITY_COLUMNS:
            rows.require(self.reads, hint=f"The source has no backbone and reads `{self.reads}`.")
        elif answered:
            rows.require("question")
            rows.require("prediction", hint="The source scores the target model's answers. Give --model, or add them.")

    def score_rows(self, rows: Table, advance: Advance = silent) -> list[Row]:
        scored: list[Row] = []
        for start in range(0, len(rows), self._request_rows):
            scored += self._score_part(rows[start : start + self._request_rows])
            advance(len(scored) - start)
        return scored

    def _score_part(self, part: Table) -> list[Row]:
        sent = [
            {"position": position, **{column: row[column] for column in _SENT_COLUMNS if row.get(column) is not None}}
            for position, row in enumerate(part)
        ]
        response = self._send("POST", "/score", {"rows": sent})
        # Halving gets under a limit on size, and finds the one row that is refused.
        if response.status_code in (413, 422) and len(part) > 1:
            return self._score_part(part[: len(part) // 2]) + self._score_part(part[len(part) // 2 :])
        rows = self._json(response, f"{part.where(0)}: ").get("rows")
        try:
            is_aligned = [row["position"] for row in rows] == list(range(len(part)))
            is_usable = is_aligned and all(0 <= row["confidence"] <= 1 for row in rows)
        except (KeyError, TypeError):
            is_usable = False
        if not is_usable:
            raise RequestError(f"{part.where(0)}: {self.url} did not reply with one confidence a row, in order.")
        return [_with_reply(own, theirs) for own, theirs in zip(part, rows, strict=True)]

    def _send(self, method: str, path: str, body: Row | None = None) -> requests.Response:
        try:
            with requests.Session() as session:
                session.mount(self.url, HTTPAdapter(max_retries=_RETRY))
                timeout = (_SECONDS_TO_CONNECT, _SECONDS_TO_REPLY)
                return session.request(
                    method, self.url + path, json=body, auth=self._sign, timeout=timeout, allow_redirects=False
                )
        except requests.RequestException as error:
            reason = quotable(getattr(error.args[0] if error.args else None, "reason", error), self._key)
            raise RequestError(f"No reply from {self.url}: {reason}. Is `rapcal serve` running there?") from None

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self._key is not None:
            request.headers["Authorization"] = f"Bearer {self._key}"
        return request

    def _json(self, response: requests.Response, where: str = "") -> Any:
        try:
            body = response.json()
        except ValueError:
            body = None
        if response.status_code == 401:
            raise RequestError(
                f"{self.url} wants {'another' if self._key else 'an'} API key. Put it in {SERVER_KEY_VARIABLE}, "
                "or name another variable with --api-key-env."
            )
        if response.status_code in (200, 404) and not (response.ok and isinstance(body, dict)):
            raise self._not_ours()
        if response.status_code != 200:
            reason = quotable(body.get("detail", body) if isinstance(body, dict) else response.text, self._key)
            raise RequestError(f"{where}{self.url} replied HTTP {response.status_code}: {reason}.")
        return body

    def _not_ours(self) -> RequestError:
        return RequestError(f"{self.url} does not reply as `rapcal serve` does. Give the address that it printed.")


def _with_reply(row: Row, reply: Row) -> Row:
    spans = {"spans": reply["spans"]} if "spans" in reply else {}
    return with_confidence({**row, **spans}, float(reply["confidence"]), reply.get("scored_by"))
