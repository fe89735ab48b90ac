"""Races midturn against other Python queues on SQLite, all with synced commits, and against the same calls from Rust.

    pip install ./python litequeue persist-queue honker
    python python/benches/compare.py

It works in the temporary folder, so TMPDIR chooses the disk.
"""

import argparse
import asyncio
import json
import statistics
import subprocess
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeAlias

import honker
import litequeue
import persistqueue

import midturn

TEXT = "Please also check the error path in the parser, and keep the public names. " * 4
WARM_UP, MEASURE = 0.3, 1.0
WORKLOADS = [(work, *who) for work in ("cycle", "enqueue") for who in (("threads", 1), ("threads", 8), ("tasks", 100))]

Calls: TypeAlias = tuple[Callable[[], object], Callable[[], object]]
"""One caller's enqueue, and its claim with the ack."""


def open_midturn(folder: Path, names: list[str]) -> list[Calls]:
    queue = midturn.Queue(folder / "queue.db")

    def calls(name: str) -> Calls:
        def take() -> None:
            with queue.claim(name) as batch:
                assert len(batch) == 1

        return lambda: queue.enqueue(name, TEXT), take

    return [calls(name) for name in names]


def open_litequeue(folder: Path, names: list[str]) -> list[Calls]:
    def calls(name: str) -> Calls:
        queue = litequeue.LiteQueue(folder / "queue.db", queue_name=name, timeout=60)
        queue.conn.execute("PRAGMA synchronous = FULL")
        return lambda: queue.put(TEXT), lambda: queue.done(queue.pop().message_id)

    return [calls(name) for name in names]


def open_persist_queue(folder: Path, names: list[str]) -> list[Calls]:
    def calls(name: str) -> Calls:
        queue = persistqueue.SQLiteAckQueue(str(folder), name=name, multithreading=True, timeout=60)
        assert queue._putter.execute("PRAGMA synchronous").fetchone() == (2,)
        return lambda: queue.put(TEXT), lambda: queue.ack(id=queue.get(block=False, raw=True)["pqid"])

    return [calls(name) for name in names]


def open_honker(folder: Path, names: list[str]) -> list[Calls]:
    database = honker.open(str(folder / "queue.db"))
    # Its writer is reached only through a transaction, inside which the setting cannot change.
    with database.transaction() as writer:
        for statement in ("COMMIT", "PRAGMA synchronous = FULL", "BEGIN"):
            writer.execute(statement)
        assert writer.query("PRAGMA synchronous") == [{"synchronous": 2}]

    def calls(name: str) -> Calls:
        queue = database.queue(name)
        return lambda: queue.enqueue(TEXT), lambda: queue.claim_one("worker").ack()

    return [calls(name) for name in names]


PEERS = {"litequeue": open_litequeue, "persist-queue": open_persist_queue, "honker": open_honker}


def shared(calls: Calls, count: int) -> list[Calls]:
    """One queue for every caller, behind a lock, which spares them SQLite's sleeping on a busy file."""
    lock = threading.Lock()

    def locked(call: Callable[[], object]) -> Callable[[], object]:
        def run() -> object:
            with lock:
                return call()

        return run

    return [(locked(calls[0]), locked(calls[1]))] * count


def on_threads(work: str, callers: list[Calls]) -> float:
    start = time.perf_counter() + WARM_UP

    def count(calls: Calls) -> int:
        (enqueue, take), made, now = calls, 0, 0.0
        while now < start + MEASURE:
            enqueue()
            if work == "cycle":
                take()
            made += start <= (now := time.perf_counter()) < start + MEASURE
        return made

    with ThreadPoolExecutor(len(callers)) as pool:
        return sum(pool.map(count, callers)) / MEASURE


async def on_tasks(work: str, folder: Path, names: list[str]) -> float:
    async def count(name: str) -> int:
        made, now = 0, 0.0
        while now < start + MEASURE:
            await queue.enqueue(name, TEXT)
            if work == "cycle":
                async with queue.claim(name) as batch:
                    assert len(batch) == 1
            made += start <= (now := time.perf_counter()) < start + MEASURE
        return made

    async with midturn.AsyncQueue(folder / "queue.db") as queue:
        start = time.perf_counter() + WARM_UP
        return sum(await asyncio.gather(*map(count, names))) / MEASURE


def contestants(work: str, kind: str, count: int, rust: str) -> dict[tuple[str, str], Callable[[Path], float]]:
    """Each queue in each arrangement, as a function of a new folder. No peer has async calls for this work."""
    names = [f"agent_{number}" for number in range(count)]
    found: dict[tuple[str, str], Callable[..., float]] = {}
    found["Rust", ""] = lambda at: float(subprocess.check_output([rust, at / "queue.db", work, kind, str(count), TEXT]))
    if kind == "tasks":
        return {**found, ("midturn", ""): lambda at: asyncio.run(on_tasks(work, at, names))}
    for name, opener in {"midturn": open_midturn, **PEERS}.items():
        found[name, "own"] = lambda at, opener=opener: on_threads(work, opener(at, names))
        if count > 1 and name in PEERS:
            found[name, "shared"] = lambda at, opener=opener: on_threads(work, shared(opener(at, ["all"])[0], count))
    return found


def build_rust() -> str:
    command = ["cargo", "build", "--release", "--example", "from-rust", "--message-format", "json"]
    messages: list[Any] = [*map(json.loads, subprocess.check_output(command, cwd=Path(__file__).parent).splitlines())]
    return next(str(message["executable"]) for message in messages if message.get("executable"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5, help="each figure is the median of this many (default: 5)")
    rounds, rust = parser.parse_args().rounds, build_rust()
    print("| Work | midturn |", " | ".join(PEERS), "| Against the fastest peer | From Rust | Against Rust |")
    print("|---|" + "--:|" * 7)
    fastest_peer = 0.0
    for work, kind, count in WORKLOADS:
        rates = defaultdict(list)
        for _ in range(rounds):
            for key, measure in contestants(work, kind, count, rust).items():
                with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                    rates[key].append(measure(Path(folder)))
        best: dict[str, float] = {}
        for (name, _), figures in rates.items():
            best[name] = max(best.get(name, 0), statistics.median(figures))
        # Tasks are compared with the peers' threads in the row before.
        fastest_peer = max((best[name] for name in PEERS if name in best), default=fastest_peer)
        cells = [f"{best[name]:,.0f}/s" if name in best else "-" for name in ("midturn", *PEERS)]
        cells += [f"{best['midturn'] / fastest_peer:.2f}x", f"{best['Rust']:,.0f}/s"]
        cells += [f"{best['midturn'] / best['Rust']:.2f}x"]
        print(f"| {work}, {count} {kind if count > 1 else kind[:-1]} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
