"""Fixtures. `queue` runs a test with both forms of the queue, on both databases."""

import asyncio
import itertools
from pathlib import Path

import pytest
from queue_support import Postgres, Waited

import midturn

_databases = itertools.count()


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def file(tmp_path) -> Path:
    return tmp_path / "queue.db"


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, file) -> str:
    if request.param == "sqlite":
        return str(file)
    return request.getfixturevalue("postgres").new_database(f"test_{next(_databases)}")


@pytest.fixture
def clock():
    return midturn.ManualClock()


@pytest.fixture(params=["blocking", "async"])
def open_queue(request):
    """Opens queues of one form, which a test calls as if they were blocking, and closes them afterwards."""
    loop, opened = asyncio.new_event_loop(), []

    def open_queue(location, **options):
        if request.param == "blocking":
            opened.append(midturn.Queue(location, **options))
        else:
            opened.append(Waited(midturn.AsyncQueue(location, **options), loop).__enter__())
        return opened[-1]

    yield open_queue
    for queue in opened:
        queue.close()
    loop.close()


@pytest.fixture
def queue(open_queue, location, clock):
    return open_queue(location, clock=clock, reap_every=None)
