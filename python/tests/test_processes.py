"""Signals, kills, forks and the interpreter's exit, with real processes."""

import signal
import socket
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from queue_support import PATIENCE, program, run, texts

import midturn

# A process that is started in the background inherits an ignored SIGINT. Python 3.12 warns of any fork beside threads.
OPENING = """
import asyncio, multiprocessing, os, signal, sys, threading, time, warnings
import midturn
signal.signal(signal.SIGINT, signal.default_int_handler)
warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
queue = midturn.Queue(sys.argv[1])
"""


@pytest.mark.parametrize(
    "wait",
    [
        "queue.claim('a', timeout=None)",
        "queue.next_turn('a')",
        "queue.begin_turn('a').wait_for_stop()",
        "queue.begin_turn('a').wait_for_command(['/approve'])",
        "next(queue.follow())",
        "queue.serve(print, 'a').run()",
        "asyncio.run(serve())",
    ],
)
def test_ctrl_c_ends_a_wait(file, wait):
    source = f"""
ctrl_c = threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT])
async def serve():
    ctrl_c.start()
    await midturn.AsyncQueue(sys.argv[1]).serve(print, "a").run()
try:
    {"" if "asyncio" in wait else "ctrl_c.start()"}
    {wait}
except KeyboardInterrupt:
    print(queue.enqueue("b", "it still works").state)
"""
    assert run(OPENING + source, file) == ["pending"]


def test_an_async_handler_that_exits_the_process_fails_its_turn(file):
    source = """
async def answer(turn):
    sys.exit(0)
queue.enqueue("a", "hi")
logging.disable()
asyncio.run(midturn.AsyncQueue(sys.argv[1]).serve(answer, "a").run())
"""
    run(OPENING + "import logging" + source, file)
    with midturn.Queue(file) as queue:
        assert queue.context_stats("a").last_error == "SystemExit: 0"


def test_what_a_killed_process_held_is_resumed(location):
    source = """
def answer(turn):
    turn.take_seed().ack()
    queue.enqueue("a", "steering")
    held = turn.steer()
    print(turn.id)
    time.sleep(600)
queue.enqueue("a", "seed")
queue.serve(answer, "a").run()
"""
    with program(OPENING + source, location) as process:
        killed = process.stdout.readline().strip()
        process.send_signal(signal.SIGKILL)
    with midturn.Queue(location) as queue, queue.next_turn("a", timeout=PATIENCE) as turn:
        assert (turn.id, turn.is_resumed) == (killed, True)
        with turn.take_seed() as seed, turn.steer() as steering:
            assert texts(seed) + texts(steering) == ["steering"]


BUSY_AT_EXIT = {
    "waiting threads": """
for wait in (lambda: queue.claim("x", timeout=None), lambda: list(queue.follow())):
    threading.Thread(target=wait, daemon=True).start()
""",
    "threads in callbacks": """
queue.add_listener(lambda event: time.sleep(0.001))
def work():
    while True:
        queue.enqueue("x", "hello")
        queue.claim("x", where=lambda item: time.sleep(0.001) is None).ack()
for _ in range(4):
    threading.Thread(target=work, daemon=True).start()
""",
    "the reaper in a listener, and logs": """
reaped = midturn.Queue(sys.argv[1], reap_every=0.001, listeners=[midturn.LoggingListener()])
reaped.add_listener(lambda event: event.name == "expired" and time.sleep(0.002))
reaped.enqueue_all(midturn.Input("x", "stale", ttl=0.001 * n) for n in range(1, 400))
""",
    "a loop on another thread": """
async def work():
    busy = midturn.AsyncQueue(sys.argv[1])
    while True:
        await busy.enqueue("x", "hello")
        await (await busy.claim("x", where=lambda item: True)).ack()
threading.Thread(target=lambda: asyncio.run(work()), daemon=True).start()
""",
    "an iterator that was left": """
queue.enqueue_all(midturn.Input("x", "hello") for _ in range(1000))
records = queue.records(where=lambda item: True)
next(records)
""",
}


@pytest.mark.parametrize("name", BUSY_AT_EXIT)
def test_the_interpreter_exits_cleanly(file, name):
    # The object makes finalisation last, so that a thread has the time to run into it.
    ending = """
class Slow:
    def __del__(self, sleep=time.sleep):
        sleep(0.05)
sys.slow = Slow()
time.sleep(0.1)
print("done")
"""
    for _ in range(3):
        assert run(OPENING + BUSY_AT_EXIT[name] + ending, file) == ["done"]


@pytest.mark.parametrize("ending", ["", "del batch, queue"])
def test_an_exit_counts_no_failure_and_closes_the_file(file, ending):
    run(OPENING + f"queue.enqueue('a', 'hello')\nbatch = queue.claim('a')\n{ending}", file)
    assert not file.with_name("queue.db-wal").exists()
    with midturn.Queue(file, reap_every=None) as queue:
        assert [(record.input.text, record.failures) for record in queue.records()] == [("hello", 0)]


def test_an_exit_suspends_the_turns_of_a_server_that_was_left_running(file):
    source = """
began = threading.Event()
server = queue.serve(lambda turn: (began.set(), time.sleep(600)), "a", grace=0)
threading.Thread(target=server.run, daemon=True).start()
queue.enqueue("a", "hello")
began.wait()
"""
    run(OPENING + source, file)
    with midturn.Queue(file) as queue:
        assert [event.name for event in queue.follow(after="start", timeout=0)] == ["enqueued", "begun", "suspended"]


def test_a_forked_child_opens_the_queue_again(location):
    source = """
heard = []
queue.add_listener(heard.append)
awaited = midturn.AsyncQueue(sys.argv[1])
asyncio.run(awaited.enqueue("parent", "held"))
held = queue.claim("parent")
os.chdir("/")

def churn():
    while True:
        queue.enqueue("churn", "hello")
        queue.claim("churn", timeout=1).ack()

def child(name):
    try:
        held.ack()
    except midturn.ForkedError:
        assert not queue.claim("parent", timeout=0.01)
        assert queue.enqueue("children", name).uuid == heard[-1].uuid
        asyncio.run(awaited.enqueue("children", name))

threading.Thread(target=churn, daemon=True).start()
children = [multiprocessing.get_context("fork").Process(target=child, args=[name]) for name in "abcdefgh"]
for process in children:
    process.start()
for process in children:
    process.join()
    assert process.exitcode == 0, process.exitcode
held.ack()
print("".join(sorted(item.text for item in queue.snapshot("children"))), queue.check())
"""
    assert run(OPENING + source, location) == ["aabbccddeeffgghh []"]


def test_a_child_that_leaves_its_parents_blocks_disturbs_nothing(file):
    source = """
queue.enqueue("a", "hello")
with queue, queue.serve(print, "b"), queue.claim("a") as batch:
    if os.fork() == 0:
        sys.exit()
    print(os.wait()[1], queue.stats().states["claimed"])
"""
    assert run(OPENING + source, file) == ["0 1"]


def test_gunicorn_workers_share_a_preloaded_queue(location, tmp_path):
    (tmp_path / "service.py").write_text(f"""
import midturn
queue = midturn.Queue({location!r})
queue.enqueue("master", "preloaded")

def application(request, respond):
    receipt = queue.enqueue("chat", request["PATH_INFO"])
    respond("200 OK", [])
    return [str(receipt.uuid).encode()]
""")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = f"--preload --workers 3 --threads 2 --bind fd://{listener.fileno()} service:application"
        command, url = (
            [sys.executable, "-m", "gunicorn", *options.split()],
            "http://{}:{}".format(*listener.getsockname()),
        )
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def post(number):
            with direct.open(f"{url}/{number}", timeout=PATIENCE) as response:
                return response.read().decode()

        with subprocess.Popen(command, cwd=tmp_path, env={"HOME": tmp_path}, pass_fds=[listener.fileno()]) as gunicorn:
            try:
                with ThreadPoolExecutor(6) as pool:
                    uuids = set(pool.map(post, range(60)))
            finally:
                gunicorn.terminate()
    with midturn.Queue(location) as queue:
        assert (gunicorn.returncode, len(uuids), queue.check()) == (0, 60, [])
        assert {str(item.uuid) for item in queue.snapshot("chat")} == uuids


def test_a_child_starts_many_threads_where_its_parents_slept(tmp_path):
    # The child's threads get the stacks of the parent's, so no shared table may still point into those.
    source = """
async def use(count):
    queues = [midturn.AsyncQueue(f"{sys.argv[1]}{number}", durability="relaxed") for number in range(count)]
    for opened in queues:
        await opened.depth("a")
        await opened.enqueue("a", "hello")
    return queues

kept = asyncio.run(use(2))
for _ in range(5):
    if os.fork() == 0:
        signal.alarm(50)
        asyncio.run(use(12))
        os._exit(0)
    print(os.wait()[1])
"""
    assert run(OPENING + source, tmp_path / "queue") == ["0"] * 5
