"""What the gateway adds to a request, in front of a mock that replies at once."""

import asyncio
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from statistics import median

from aiohttp import ClientSession

from rapcal_hf.benchmark.results import Record, markdown_table, write_results
from rapcal_hf.benchmark.settings import Count, Settings, Some
from rapcal_hf.errors import RapcalError
from studies.gateway.servers import Traffic, ask, gateway_process, mock_process, process_metrics

_WARM_UP = 20
_COLUMNS = {
    "added_ms": "added at the median, ms",
    "lone_cpu_ms": "CPU a request, ms",
    "per_second": "requests a second, under load",
    "per_cpu_second": "requests a CPU second, under load",
}


class _Settings(Settings):
    traffic: Some[Traffic] = [Traffic()]  # noqa: RUF012 (pydantic copies it)
    lone_requests: Count = 300
    clients: Count = 32
    requests_per_client: Count = 30


def run(config: Mapping[str, object], *, data_dir: Path, out: Path, cache_dir: Path) -> str:
    """Run the study. It reads no data and caches nothing."""
    settings, records = _Settings.read(config), []
    for traffic in settings.traffic:
        with (
            tempfile.TemporaryDirectory() as folder,
            mock_process(traffic, seconds=0) as upstream,
            gateway_process(traffic, upstream, Path(folder)) as gateway,
        ):
            records.append({**traffic.model_dump(), **asyncio.run(_measure(settings, upstream, gateway))})
    rows = [
        [str(traffic), *(f"{record[key]:.{1 if key.endswith('ms') else 0}f}" for key in _COLUMNS)]
        for traffic, record in zip(settings.traffic, records, strict=True)
    ]
    about = (
        f"One gateway process, with its log on. First one client sends {settings.lone_requests:,} requests, in turn "
        f"to the mock and to the gateway; then {settings.clients} send {settings.requests_per_client} each."
    )
    return write_results(out, records, f"{about}\n\n{markdown_table(['head', *_COLUMNS.values()], rows)}", {})


async def _measure(settings: _Settings, upstream: str, gateway: str) -> Record:
    async def seconds_for(url: str) -> float:
        start, reply = time.perf_counter(), await ask(session, url)
        match reply:
            case {"choices": [{"confidence": float()}]} if url == gateway:
                pass
            case _ if url == gateway:
                raise RapcalError(f"The gateway gave no confidence: {reply}")
        return time.perf_counter() - start

    async def client(requests: int) -> None:
        for _ in range(requests):
            await seconds_for(gateway)

    async def cpu_seconds() -> float:
        return (await process_metrics(session, gateway))[0]

    async with ClientSession() as session:
        await client(_WARM_UP)
        before = await cpu_seconds()
        pairs = [(await seconds_for(upstream), await seconds_for(gateway)) for _ in range(settings.lone_requests)]
        between, start = await cpu_seconds(), time.perf_counter()
        await asyncio.gather(*(client(settings.requests_per_client) for _ in range(settings.clients)))
        seconds, after = time.perf_counter() - start, await cpu_seconds()
    direct, through = map(median, zip(*pairs, strict=True))
    count = settings.clients * settings.requests_per_client
    return {
        "added_ms": 1000 * (through - direct),
        "lone_cpu_ms": 1000 * (between - before) / settings.lone_requests,
        "per_second": count / seconds,
        "per_cpu_second": count / max(after - between, 0.01),  # The clock ticks every hundredth of a second.
    }
