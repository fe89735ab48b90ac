"""The example service, as a process, over HTTP."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx

import midturn

from .model_server import PATIENCE, ModelServer, python

SERVICE = Path(__file__).parents[2] / "examples" / "chat_service.py"


class Chat:
    def __init__(self, client: httpx.Client, lines: Iterator[str]) -> None:
        self.client, self._lines = client, lines
        self.next("ready")

    def next(self, name: str) -> Any:
        """The data of the next event of that name."""
        assert f"event: {name}" in self._lines
        return json.loads(next(self._lines).removeprefix("data: "))

    def post(self, path: str, **body: str) -> Any:
        return self.client.post(path, json=body).raise_for_status().json()

    def transcript(self) -> list[str]:
        """The texts, with any number of seconds as N."""
        return [re.sub(r"\[\d+( seconds?)?", "[N", each["text"]) for each in self.client.get("messages").json()]


@contextmanager
def service(folder: Path, *options: str) -> Iterator[Chat]:
    with python(SERVICE, "--port", "0", *options, cwd=folder) as process:
        assert process.stdout
        output = ""
        while not (address := re.search(r"running on (http://127.0.0.1:\d+)", output)):
            line = process.stdout.readline()
            assert line, output
            output += line
        with (
            httpx.Client(base_url=f"{address[1]}/chats/1/", timeout=PATIENCE, trust_env=False) as client,
            client.stream("GET", "events") as events,
        ):
            yield Chat(client, events.iter_lines())


def test_the_scripted_model_streams_its_answer(tmp_path: Path) -> None:
    with service(tmp_path, "--delay", "0") as chat:
        assert chat.post("messages", text="hello")["queued"] is False
        assert chat.next("token")["text"] == "Y"
        assert chat.next("answer")["text"] == "You said: hello"
        assert chat.client.post("messages", json={"text": ""}).status_code == 422
        assert chat.client.post("stop?turn=nonsense").status_code == 422
        assert chat.transcript() == ["hello", "You said: hello"]


def test_messages_are_queued_and_merged_through_stop_and_a_kill(tmp_path: Path) -> None:
    with ModelServer() as model:
        options = ("--base-url", model.url, "--model", "scripted", "--language", "korean")
        with service(tmp_path, *options) as chat:
            chat.post("messages", text="부산 여행")
            turn = chat.next("begun")["turn"]
            (role, persona), *said = model.next_call().messages
            assert role == "system" and midturn.prompt.guidance("korean") in persona
            assert said == [("user", "부산 여행")]

            for depth, text in enumerate(["사흘로", "아니 이틀"], 1):
                sent = chat.post("messages", text=text, key=text)
                assert sent["queued"] and chat.next("queued") == {"uuid": sent["uuid"], "depth": depth}
            chat.post("messages", text="사흘로", key="사흘로")

            assert chat.post(f"stop?turn={turn}") == {"stopped": True}
            assert chat.next("stopped") == {"turn": turn}
            cut = model.next_call()
            assert chat.post(f"stop?turn={turn}") == {"stopped": False}

        with service(tmp_path, *options) as chat:
            resumed = model.next_call()
            assert resumed.messages == cut.messages
            resumed.answer.put("이틀 일정")
            assert chat.next("answer")["text"] == "이틀 일정"
            assert chat.transcript() == [
                "부산 여행",
                "[stopped]",
                "사흘로\n\n[N초 뒤 추가 발화]\n아니 이틀",
                "이틀 일정",
            ]
