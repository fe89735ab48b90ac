"""Kills a real process at every step of a turn, and then lets another finish it."""

import asyncio
import itertools
import multiprocessing
import os
import signal
import sys
from collections.abc import AsyncIterator, Callable
from multiprocessing.process import BaseProcess
from pathlib import Path
from unittest.mock import patch

import pytest

from midturn.adapters import STOPPED

from .rig import CHAT, PHOTO, Rig, die
from .script import tags

pytestmark = pytest.mark.anyio

processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload([f"{__package__}.warm_parent"])


def victim(kind: type[Rig], folder: Path, prepare: Callable[[Rig], None], seed: str, step: int) -> None:
    async def run() -> None:
        rig = kind(folder)
        prepare(rig)
        rig.at_step[step] = die
        async with rig.queue:
            await rig.say(seed)
            await rig.serve()

    asyncio.run(run())


async def kills(
    kind: type[Rig], root: Path, prepare: Callable[[Rig], None], seed: str, first: int = 1
) -> AsyncIterator[Rig]:
    """Gives what a victim left after its first step, its second and so on, until one survives."""

    def start(step: int) -> BaseProcess:
        (folder := root / str(step)).mkdir()
        process = processes.Process(target=victim, args=(kind, folder, prepare, seed, step), daemon=True)
        # Older Pythons do not hand `sys.path` to the fork server.
        with patch.dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path)):
            process.start()
        return process

    process = start(first)
    for step in itertools.count(first):
        process.join()
        if process.exitcode == 0:
            assert step > first + 5
            return
        assert process.exitcode == -signal.SIGKILL
        print(f"killed at step {step}")
        # The next victim runs while the test looks at this one.
        process = start(step + 1)
        rig = kind(root / str(step))
        async with rig.queue:
            yield rig


def heard_and_answered(summary: list[str]) -> tuple[list[str], list[str]]:
    heard, answered = ("".join(line for line in summary if line.startswith(role)) for role in ("user", "answer"))
    return sorted(tags(heard)), sorted(tags(answered))


def steer_once(rig: Rig) -> None:
    rig.hooks["tool b"] = lambda: rig.say("#2", attachments=[rig.photo])


async def test_every_input_is_in_the_transcript_once_with_one_answer(kind: type[Rig], tmp_path: Path) -> None:
    async for rig in kills(kind, tmp_path, steer_once, "#1 {a b} {c}"):
        steer_once(rig)
        # A batch that is delivered again has grown.
        await rig.say("#3")
        await rig.serve()
        summary = await rig.summary()
        assert heard_and_answered(summary) == (["#1", "#2", "#3"], ["#1", "#2", "#3"])
        assert [line for line in summary if line.endswith("done")] == ["a done", "b done", "c done"]
        assert "".join(summary).count(PHOTO) == 1
        answers = [line for line in summary if not line.startswith("user") and not line.endswith("done")]
        assert list(dict.fromkeys(rig.notes("replies"))) == answers


def approve(rig: Rig) -> None:
    rig.hooks["approval"] = lambda: rig.command("/approve")


async def test_an_approval_survives(kind: type[Rig], tmp_path: Path) -> None:
    async for rig in kills(kind, tmp_path, approve, "#1 {a risky}"):
        assert rig.notes("approvals") or "risky" not in rig.notes("tools")
        approve(rig)
        await rig.serve()
        assert await rig.summary() == ["user #1", "a done", "risky done", "answer #1"]


def stop_in_a_tool(rig: Rig) -> None:
    async def stop() -> None:
        await rig.say("#2")
        await rig.stop()

    rig.hooks["tool a"] = stop


async def test_a_stopped_turn_stays_stopped(kind: type[Rig], tmp_path: Path) -> None:
    unstopped = kind(tmp_path)
    async with unstopped.queue:
        await unstopped.say("#1 {a}")
        await unstopped.serve()
    async for rig in kills(kind, tmp_path, stop_in_a_tool, "#1 {a}", first=unstopped.steps.index("tool a") + 1):
        stop_in_a_tool(rig)
        await rig.serve()
        assert (await rig.summary())[-3:] == [STOPPED, "user #2", "answer #2"]
        assert heard_and_answered(await rig.summary()) == (["#1", "#2"], ["#2"])


async def test_stop_at_any_step_leaves_a_valid_transcript_with_every_input(kind: type[Rig], tmp_path: Path) -> None:
    for step in itertools.count(1):
        (folder := tmp_path / str(step)).mkdir()
        rig = kind(folder)
        rig.at_step[step] = lambda rig=rig: rig.queue.interrupt(CHAT)  # type: ignore[misc]
        steer_once(rig)
        async with rig.queue:
            await rig.say("#1 {a b}")
            await rig.serve()
            if len(rig.steps) < step:
                break
            await rig.say("#2", attachments=[rig.photo])
            await rig.serve()
            summary = await rig.summary()
            assert heard_and_answered(summary)[0] == ["#1", "#2"], step
            assert summary[-1] == STOPPED or summary[-1].startswith("answer")
    assert step > 10
