"""What the tests of the package share."""

import asyncio
import contextlib
import inspect
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import AsyncIterator
from pathlib import Path

import midturn

PATIENCE = 60
"""How long a test waits for what must happen. It never asserts that something was quick."""


def texts(inputs):
    return [item.text for item in inputs]


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return result


async def eventually_async(condition):
    return await asyncio.to_thread(eventually, condition)


@contextlib.contextmanager
def write_lock(file):
    """Holds the write lock of a SQLite file, through Python's own SQLite."""
    with contextlib.closing(sqlite3.connect(file, isolation_level=None, timeout=PATIENCE)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


@contextlib.contextmanager
def program(source, *arguments):
    """Starts a Python program with pipes, and kills it if it is still running afterwards."""
    command = [sys.executable, "-u", "-c", textwrap.dedent(source), *map(str, arguments)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def run(source, *arguments):
    """Runs a Python program, which must end without an error or a warning, and gives the lines that it printed."""
    with program(source, *arguments) as process:
        output, errors = process.communicate(timeout=PATIENCE)
    assert (process.returncode, errors) == (0, ""), f"exit code {process.returncode}: {errors}"
    return output.splitlines()


class Waited:
    """An async object whose calls are run to their end, so that one test serves for both forms."""

    def __init__(self, target, loop):
        self._target, self._loop = target, loop

    def _finish(self, result):
        if inspect.isawaitable(result):
            result = self._loop.run_until_complete(result)
        kinds = midturn.AsyncQueue | midturn.AsyncClaim | midturn.AsyncTurn | midturn.AsyncTransaction | AsyncIterator
        return Waited(result, self._loop) if isinstance(result, kinds) else result

    def __getattr__(self, name):
        found = getattr(self._target, name)
        if not callable(found):
            return found
        return lambda *args, **kwargs: self._finish(found(*(getattr(a, "_target", a) for a in args), **kwargs))

    def __enter__(self):
        return self._finish(self._target.__aenter__())

    def __exit__(self, *outcome):
        return self._finish(self._target.__aexit__(*outcome))

    def __bool__(self):
        return bool(self._target)

    def __iter__(self):
        return self if isinstance(self._target, AsyncIterator) else iter(self._target)

    def __next__(self):
        try:
            return self._finish(anext(self._target))
        except StopAsyncIteration:
            raise StopIteration from None


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Postgres:
    """A PostgreSQL server of the tests' own, on loopback, in a temporary folder."""

    PASSWORD = "correct-horse-battery"

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp())
        # PostgreSQL refuses to run as root.
        self.user = 65534 if os.geteuid() == 0 else None
        (self.folder / "password").write_text(self.PASSWORD)
        if self.user:
            os.chown(self.folder, self.user, self.user)
        initdb = "-D data -U midturn -E UTF8 --no-locale --no-sync --auth scram-sha-256 --pwfile password"
        self._run("initdb", *initdb.split()).check_returncode()
        # Another process can take a free port between this look and the server's start.
        for _ in range(5):
            self.port = free_port()
            options = f"-c listen_addresses=127.0.0.1 -c port={self.port} -c unix_socket_directories= -c fsync=off"
            if self._run("pg_ctl", "-D", "data", "-l", "log", "-o", options, "start").returncode == 0:
                return self
        raise AssertionError(f"PostgreSQL does not start: {(self.folder / 'log').read_text()}")

    def __exit__(self, *outcome):
        self._run("pg_ctl", "-D", "data", "-m", "immediate", "stop")
        shutil.rmtree(self.folder)

    def new_database(self, name):
        server = f"postgresql://midturn:{self.PASSWORD}@127.0.0.1:{self.port}"
        self._run("psql", f"{server}/postgres", "-c", f"CREATE DATABASE {name}").check_returncode()
        return f"{server}/{name}"

    def _run(self, name, *arguments):
        # Debian keeps the server's programs off the PATH.
        path = max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=None) or shutil.which(name)
        assert path, f"{name} is missing; install PostgreSQL"
        options = {"cwd": self.folder, "user": self.user, "group": self.user, "capture_output": True}
        return subprocess.run([path, *arguments], **options)
