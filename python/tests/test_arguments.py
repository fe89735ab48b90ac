"""A bad argument raises an error that names it, and nothing is stored."""

import pickle
from datetime import datetime, timedelta

import pytest
from queue_support import texts, write_lock

import midturn
from midturn import Input, InvalidError, TooLargeError


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


BAD_INPUTS = [
    ("context", 7, TypeError, "context must be a str, not int"),
    ("context", "", InvalidError, "context id is empty"),
    ("context", "\udc80", InvalidError, "context has a lone surrogate"),
    ("text", b"bytes", TypeError, "text must be a str, not bytes"),
    ("text", None, TypeError, "text must be a str, not NoneType"),
    ("text", "half \ud83d", InvalidError, "text has a lone surrogate"),
    ("text", "é" * (8 << 20) + "!", TooLargeError, "input is larger than the limit of 16 MiB"),
    ("priority", "soon", InvalidError, 'priority "soon"; expected one of now, next, later'),
    ("priority", 1, TypeError, "priority must be a str"),
    ("mode", "loud", InvalidError, "mode"),
    ("key", 12, TypeError, "key must be a str"),
    ("uuid", "12", InvalidError, "uuid is not a uuid"),
    ("author", "\ud800", InvalidError, "author has a lone surrogate"),
    ("command", "yes", TypeError, "command must be"),
    ("metadata", {"count": 1}, TypeError, "metadata must be a str, not int"),
    ("metadata", {"a": "\ud800"}, InvalidError, "metadata has a lone surrogate"),
    ("attachments", "a.png", TypeError, "attachments must be a list"),
    ("attachments", [b"png"], TypeError, "attachments must be JSON"),
    ("attachments", [float("nan")], InvalidError, "attachments must be JSON"),
    ("attachments", nested(200), InvalidError, "attachments"),
    ("ttl", "5m", TypeError, "ttl must be a timedelta or a number"),
    ("ttl", timedelta(seconds=-1), InvalidError, "ttl must be zero or more"),
    ("due", float("nan"), InvalidError, "due must be zero or more"),
    ("due", datetime(2030, 1, 1), InvalidError, "due has no time zone"),
    ("colour", "red", TypeError, "colour"),
]


@pytest.mark.parametrize(("name", "value", "kind", "message"), BAD_INPUTS, ids=[case[3] for case in BAD_INPUTS])
def test_a_bad_input_is_named_and_not_stored(open_queue, name, value, kind, message):
    queue = open_queue(":memory:")
    with pytest.raises(kind, match=message):
        queue.enqueue(**{"context": "a", "text": "hello", name: value})
    assert queue.size() == 0


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda queue: queue.claim(), TypeError, "a context, a prefix or midturn.ALL"),
        (lambda queue: queue.recall(None), TypeError, "a context, a prefix or midturn.ALL"),
        (lambda queue: queue.claim("a", prefix="a"), TypeError, "not both"),
        (lambda queue: queue.claim(prefix=""), InvalidError, "prefix is empty"),
        (lambda queue: queue.claim("a", limit=-1), InvalidError, "limit"),
        (lambda queue: queue.claim("a", where="text"), TypeError, "where must be a function"),
        (lambda queue: queue.claim("b").fail(OSError()), TypeError, "reason must be a str"),
        (lambda queue: queue.enqueue_all([Input("a", "good"), "bad"]), TypeError, "midturn.Input, not str"),
        (lambda queue: queue.cancel(key="k"), TypeError, "context= and key="),
        (lambda queue: queue.interrupt("a", waiting="drop"), InvalidError, "keep, pause, discard"),
        (lambda queue: queue.update_policy(caps=1), TypeError, "caps"),
        (lambda queue: queue.update_policy(max_failures=2**40), InvalidError, "max_failures"),
        (lambda queue: list(queue.follow(after="yesterday")), InvalidError, "cursor"),
    ],
)
def test_a_bad_call_is_named_and_changes_nothing(open_queue, call, kind, message):
    queue = open_queue(":memory:")
    queue.enqueue("a", "waiting")
    with pytest.raises(kind, match=message):
        call(queue)
    assert texts(queue.claim("a")) == ["waiting"]


def test_spans_without_end_can_be_read_back(open_queue, file):
    queue = open_queue(file)
    queue.enqueue("a", "hello", ttl=timedelta.max)
    (record,) = queue.records()
    assert record.input.ttl > timedelta(days=365_000)
    assert record.expires_at is None or record.expires_at.year == 9999
    assert queue.update_policy(retention=float("inf")).retention > timedelta(days=365_000)


def test_what_cannot_be_opened_says_why(open_queue, tmp_path):
    (tmp_path / "notes.txt").write_text("not a database, but somebody's notes")
    for location, options, kind, message in [
        (tmp_path / "notes.txt", {}, midturn.OpenError, "not a database"),
        (tmp_path / "no" / "queue.db", {}, midturn.OpenError, "folder does not exist"),
        (tmp_path / "queue.db", {"create": False}, midturn.OpenError, "does not exist"),
        ("sqlite:///queue.db", {}, InvalidError, "a path, or a URL that begins with postgresql://"),
        (":memory:", {"durability": "relaxed"}, InvalidError, "only for a SQLite file"),
        (None, {}, TypeError, "location must be a str or a path"),
    ]:
        with pytest.raises(kind, match=message):
            open_queue(location, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_password_is_never_shown(postgres):
    url = postgres.new_database("passwords")
    with midturn.Queue(url) as queue:
        assert postgres.PASSWORD not in repr(queue)
    with pytest.raises(midturn.OpenError) as refusal:
        midturn.Queue(url.replace(postgres.PASSWORD, "mistaken"))
    assert "mistaken" not in str(refusal.value)


def test_errors_of_the_storage_have_their_classes(open_queue, file):
    queue = open_queue(file, busy_timeout=0.01, reap_every=None)
    with write_lock(file), pytest.raises(midturn.BusyError):
        queue.enqueue("a", "hello")
    file.unlink()
    with pytest.raises(midturn.FileMovedError):
        queue.enqueue("a", "hello")
    queue.close()
    with pytest.raises(midturn.ClosedError):
        queue.size()


def test_an_error_crosses_to_another_process():
    with pytest.raises(TooLargeError) as refusal:
        Input("a" * 2000, "hello")
    assert pickle.loads(pickle.dumps(refusal.value)).limit == 1024
