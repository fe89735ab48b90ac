"""Runs the code of docs/frameworks.md."""

import re
from pathlib import Path
from typing import Any

import pytest
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from pydantic_ai import Tool

import midturn

from .langgraph_rig import ScriptedModel, StateGraphRig
from .model_server import ModelServer, python
from .openai_agents_rig import OpenAIAgentsRig
from .pydantic_ai_rig import PydanticAIRig
from .rig import CHAT, Rig

PAGE = (Path(__file__).parents[3] / "docs" / "frameworks.md").read_text(encoding="utf-8")
FIRST, GRAPH, PYDANTIC_AI, OPENAI_AGENTS = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def test_the_first_example_survives_a_kill(tmp_path: Path) -> None:
    with ModelServer() as model, midturn.Queue(tmp_path / "queue.db") as queue:
        queue.enqueue("chat/1", "hello", command="detect")
        with python("-c", FIRST, cwd=tmp_path, OPENAI_BASE_URL=model.url):
            model.next_call()
        with python("-c", FIRST, cwd=tmp_path, OPENAI_BASE_URL=model.url) as process:
            call = model.next_call()
            call.answer.put("hi")
            assert call.messages == [("user", "hello")]
            assert process.stdout and "chat/1 hi\n" in process.stdout


async def check(rig: Rig, code: str, *arguments: Any) -> None:
    names: dict[str, Any] = {}
    exec(code, names)
    rig.hooks["tool a"] = lambda: rig.say("#2")
    async with rig.queue:
        await rig.say("#1 {a}")
        await rig.queue.serve(names["make_adapter"](*arguments), CHAT, until_idle=True).run()
        assert await rig.summary() == ["user #1", "a done", "user #2", "answer #1 #2"]


@pytest.mark.anyio
async def test_the_graph(tmp_path: Path) -> None:
    rig = StateGraphRig(tmp_path)
    async with AsyncSqliteSaver.from_conn_string(str(tmp_path / "agent.db")) as saver:
        await check(rig, GRAPH, ScriptedModel(script=rig.model), rig.tools(interrupts=False), saver)


@pytest.mark.anyio
async def test_pydantic_ai(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    rig = PydanticAIRig(tmp_path)
    await check(rig, PYDANTIC_AI, rig.agent().model, [Tool(rig.tool, name="work")])


@pytest.mark.anyio
async def test_the_openai_agents_sdk(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    rig = OpenAIAgentsRig(tmp_path)
    await check(rig, OPENAI_AGENTS, rig.agent().model, rig.agent().tools)
