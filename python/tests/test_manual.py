"""What users read is true: the code of the manual, the types and the version."""

import inspect
import re
import runpy
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import midturn

ROOT = Path(__file__).parents[2]


def well_typed_code_of(page, folder):
    """Writes a page's code to a file, and gives the command that runs it."""
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    assert blocks
    (folder / "page.py").write_text("\n".join(blocks))
    subprocess.run([sys.executable, "-m", "mypy", "--strict", "page.py"], cwd=folder, check=True)
    return [sys.executable, "-W", "error", "page.py"]


def test_the_manuals_code_runs(tmp_path):
    subprocess.run(well_typed_code_of("docs/python.md", tmp_path), cwd=tmp_path, check=True)


def test_the_readmes_server_answers_its_message(tmp_path):
    command = well_typed_code_of("README.md", tmp_path)
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout.readline() == "chat/1 plan a weekend in Busan []\n"
            server.terminate()
            assert server.wait() == 0
        finally:
            server.kill()


def test_the_recipe_saves_and_answers_once_what_comes_twice(tmp_path, monkeypatch):
    well_typed_code_of("docs/recipes.md", tmp_path)
    monkeypatch.chdir(tmp_path)
    answer = runpy.run_path("page.py")["answer"]
    with midturn.Queue("queue.db") as queue:
        # A queue that has forgotten the ack delivers the input again.
        for _ in range(2):
            queue.enqueue("chat", "hello", key="1")
            queue.serve(answer, "chat", until_idle=True).run()
            assert queue.purge("acked") == 1
    with closing(sqlite3.connect("transcript.db")) as db:
        assert db.execute("SELECT text FROM messages").fetchall() == [("hello",), ("Hello.",)]


def test_mypy_tells_the_two_forms_apart(tmp_path):
    # Strict mypy reports an ignore that silences nothing, so each of these lines must be an error.
    (tmp_path / "misuse.py").write_text("""
import midturn

async def misuse(blocking: midturn.Queue, awaited: midturn.AsyncQueue) -> None:
    await blocking.enqueue("a", "b")  # type: ignore[misc]
    awaited.enqueue("a", "b")  # type: ignore[unused-coroutine]
    blocking.enqueue("a", "b", priority="soon")  # type: ignore[arg-type]
    blocking.enqueue("a", "b", colour="red")  # type: ignore[call-arg]
    async with awaited.claim("a") as batch:
        batch[0].body  # type: ignore[attr-defined]
        batch.ack()  # type: ignore[unused-coroutine]
""")
    subprocess.run([sys.executable, "-m", "mypy", "--strict", "misuse.py"], cwd=tmp_path, check=True)


def test_enqueue_is_typed_with_every_keyword_of_an_input():
    assert list(midturn.InputOptions.__annotations__) == list(inspect.signature(midturn.Input).parameters)[2:]


def test_the_package_has_the_crates_version():
    assert f'\nversion = "{midturn.__version__}"\n' in (ROOT / "Cargo.toml").read_text()
