"""Python's `sqlite3` is a second copy of SQLite in the process, which knows nothing of midturn's locks."""

import contextlib
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest
from queue_support import PATIENCE, run, texts

import midturn


def connect(file):
    """A connection as LangGraph's checkpointer makes it."""
    connection = sqlite3.connect(file, timeout=PATIENCE, isolation_level=None, check_same_thread=False)
    connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE IF NOT EXISTS checkpoints (text)")
    return connection


def visit(file):
    """Counts from another process. If that sees no lock as it closes, it deletes the WAL under whoever still writes."""
    source = """
        import sqlite3, sys
        connection = sqlite3.connect(sys.argv[1])
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        for table in ("checkpoints", "midturn_inputs"):
            print(*connection.execute(f"SELECT count(*) FROM {table}").fetchone())
        connection.close()
    """
    return tuple(map(int, run(source, file)))


def test_reading_the_queue_is_harmless(file):
    connect(file).close()
    with midturn.Queue(file) as queue:
        for count in (1, 2, 3):
            queue.enqueue("a", "hello")
            with contextlib.closing(sqlite3.connect(file)) as reader:
                assert reader.execute("SELECT count(*) FROM midturn_inputs").fetchone() == (count,)
            file.read_bytes()
            assert visit(file) == (0, count)


@pytest.mark.parametrize("closes_first", ["queue", "checkpointer"])
@pytest.mark.parametrize("opens_first", ["queue", "checkpointer"])
def test_the_checkpointers_file_can_be_shared(file, tmp_path, opens_first, closes_first):
    saver = connect(file) if opens_first == "checkpointer" else None
    queue = midturn.Queue(file, busy_timeout=PATIENCE)
    saver = saver or connect(file)

    def save():
        saver.execute("INSERT INTO checkpoints VALUES (zeroblob(20000))")

    def enqueue():
        queue.enqueue("a", "x" * 20000)

    # This is enough for each side to checkpoint the WAL several times.
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda write: [write() for _ in range(300)], [save, enqueue]))
    queue.backup(tmp_path / "backup.db")
    assert (queue.check(), texts(queue.claim("nobody", timeout=0.01))) == ([], [])

    (queue if closes_first == "queue" else saver).close()
    for more in (1, 2):
        (save if closes_first == "queue" else enqueue)()
        assert visit(file) == ((300 + more, 300) if closes_first == "queue" else (300, 300 + more))
    queue.close()
    saver.close()
    assert sum(visit(file)) == 602


def test_the_checkpointers_write_lock_outlives_a_queue(file):
    source = """
        import sqlite3, sys
        try:
            sqlite3.connect(sys.argv[1], timeout=0).execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            print(error)
    """
    with contextlib.closing(connect(file)) as saver:
        queue = midturn.Queue(file)
        queue.enqueue("a", "hello")
        saver.execute("BEGIN IMMEDIATE")
        queue.close()
        midturn.Queue(file, reap_every=None).close()
        with pytest.raises(midturn.OpenError):
            midturn.Queue.restore(file, file.with_name("copy.db"))
        assert run(source, file) == ["database is locked"]
