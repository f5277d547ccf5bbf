"""Many clients for a long time, with the upstream killed and started again midway."""

import asyncio
import json
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from aiohttp import ClientError, ClientSession, ClientTimeout, TCPConnector
from pydantic import Field

from rapcal_hf.benchmark.results import Record, markdown_table, write_results
from rapcal_hf.benchmark.settings import Count, Settings
from studies.gateway.servers import Traffic, ask, gateway_process, mock_process, process_metrics

_Seconds = Annotated[float, Field(gt=0)]
_REPLY, _LOST = "a reply with a confidence", "lost or unclear"
_MEMORY_READINGS = 10
_PATIENCE = ClientTimeout(total=60)


class _Settings(Settings):
    traffic: Traffic = Traffic()
    clients: Count = 64
    seconds: _Seconds = 600
    reply_seconds: _Seconds = 4
    down_seconds: _Seconds = 5


def run(config: Mapping[str, object], *, data_dir: Path, out: Path, cache_dir: Path) -> str:
    """Run the study. It reads no data and caches nothing."""
    settings = _Settings.read(config)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as mock:
        upstream = mock.enter_context(mock_process(settings.traffic, settings.reply_seconds))

        def restart() -> None:
            mock.close()
            time.sleep(settings.down_seconds)
            port = int(upstream.rpartition(":")[2])
            mock.enter_context(mock_process(settings.traffic, settings.reply_seconds, port))

        with gateway_process(settings.traffic, upstream, Path(folder)) as gateway:
            outcomes, replied, memory = asyncio.run(_load(settings, gateway, restart))
        logged = [_id_in(line) for line in Path(folder, "log.jsonl").read_bytes().splitlines(keepends=True)]
    counts = {
        **dict(outcomes.most_common()),
        "rows in the log": len(logged),
        "torn rows": logged.count(None),
        "replies that the log lacks": len(replied - set(logged)),
    }
    parts = [
        f"{settings.clients} clients, half of them streaming, for {settings.seconds:g} seconds; {settings.traffic}. "
        f"A reply takes {settings.reply_seconds:g} seconds, and the upstream is down for {settings.down_seconds:g}.",
        markdown_table(["outcome", "count"], [[name, f"{count:,}"] for name, count in counts.items()]),
        f"The gateway's resident MB after each tenth of the run: {', '.join(f'{mb:.1f}' for mb in memory)}.",
    ]
    record: Record = {"counts": counts, "memory_mb": memory}
    return write_results(out, [record], "\n\n".join(parts), {})


async def _load(
    settings: _Settings, gateway: str, restart: Callable[[], None]
) -> tuple[Counter[str], set[object], list[float]]:
    outcomes, end = Counter({_REPLY: 0, _LOST: 0}), time.monotonic() + settings.seconds
    replied: set[object] = set()

    async def client(number: int) -> None:
        await asyncio.sleep(settings.reply_seconds * number / settings.clients)
        while time.monotonic() < end:
            try:
                reply = await ask(session, gateway, stream=bool(number % 2))
            except (ClientError, TimeoutError, ValueError):
                reply = {}
            match reply:
                case {"id": name, "choices": [{"confidence": float()}]}:
                    outcomes[_REPLY] += 1
                    replied.add(name)
                    continue
                case {"error": {"code": str(code), "message": str()}}:
                    outcomes[f"the error `{code}`"] += 1
                case _:
                    outcomes[_LOST] += 1
            await asyncio.sleep(settings.reply_seconds / 4)

    async def restart_midway() -> None:
        await asyncio.sleep(settings.seconds / 2)
        await asyncio.to_thread(restart)

    async def memory_at(reading: int) -> float:
        await asyncio.sleep(settings.seconds * reading / _MEMORY_READINGS)
        return (await process_metrics(session, gateway))[1]

    # Idle connections are dropped before the gateway drops them, so that no request is lost between the two.
    async with ClientSession(connector=TCPConnector(limit=0, keepalive_timeout=2), timeout=_PATIENCE) as session:
        memory = asyncio.gather(*map(memory_at, range(1, _MEMORY_READINGS + 1)))
        await asyncio.gather(restart_midway(), *map(client, range(settings.clients)))
        return outcomes, replied, await memory


def _id_in(line: bytes) -> str | None:
    try:
        return json.loads(line)["id"] if line.endswith(b"\n") else None
    except ValueError:
        return None
