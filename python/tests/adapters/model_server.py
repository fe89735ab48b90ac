"""A scripted OpenAI-compatible server on loopback, and the processes that call it."""

import json
import os
import queue
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

PATIENCE = 120
"""Seconds after which a wait is a failure."""


class Call(BaseHTTPRequestHandler):
    """One request for a completion, which waits until the test answers it."""

    server: "ModelServer"

    def do_POST(self) -> None:
        self.body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.messages = [(message["role"], message["content"]) for message in self.body["messages"]]
        self.answer: queue.Queue[str] = queue.Queue()
        self.server.calls.put(self)
        message = {"role": "assistant", "content": self.answer.get()}
        choice = {"index": 0, "message": message, "delta": message, "finish_reason": "stop"}
        body = json.dumps({"id": f"completion-{len(self.messages)}", "model": "scripted", "choices": [choice]})
        is_streamed = self.body.get("stream")
        with suppress(ConnectionError):
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream" if is_streamed else "application/json")
            self.end_headers()
            self.wfile.write((f"data: {body}\n\ndata: [DONE]\n\n" if is_streamed else body).encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass


class ModelServer(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Call)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.calls: queue.Queue[Call] = queue.Queue()
        self._taken: list[Call] = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def next_call(self) -> Call:
        self._taken.append(self.calls.get(timeout=PATIENCE))
        return self._taken[-1]

    def server_close(self) -> None:
        self.shutdown()
        for call in self._taken:
            call.answer.put("")
        super().server_close()


@contextmanager
def python(*arguments: str | Path, cwd: Path, **variables: str) -> Iterator["subprocess.Popen[str]"]:
    """Runs Python with no real key and no proxy, and ends it with SIGKILL."""
    inherited = {name: value for name, value in os.environ.items() if not name.upper().startswith("OPENAI_")}
    environment = {**inherited, "no_proxy": "*", "NO_PROXY": "*", "OPENAI_API_KEY": "none", **variables}
    with subprocess.Popen(
        [sys.executable, *arguments],
        cwd=cwd,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()
