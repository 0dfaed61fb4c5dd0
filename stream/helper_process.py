"""Runs pure functions on a second core, in a child process that exits when its socket closes.

`multiprocessing` is not used: it would import the caller's main script, or fork a process that has threads.
"""

import os
import pickle
import socket
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from consense.core.errors import ConsenseError
from consense.stream.process_setup import configure_process

MIN_TOTAL_BYTES = 8 << 20
"""The child is started after this much work, so that a small input does not pay for it."""
_LENGTH_BYTES = 8


def _send_object(connection: socket.socket, value: object) -> None:
    data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    connection.sendall(len(data).to_bytes(_LENGTH_BYTES))
    connection.sendall(data)


def _receive_object(connection: socket.socket) -> Any:
    def receive_bytes(size: int) -> bytes:
        data = b""
        # Each system call waits for the GIL afterwards, so a message is read in one if possible.
        while len(data) < size:
            if not (part := connection.recv(size - len(data), socket.MSG_WAITALL)):
                raise ConnectionResetError
            data += part
        return data

    return pickle.loads(receive_bytes(int.from_bytes(receive_bytes(_LENGTH_BYTES))))


class HelperProcess[Context]:
    """Calls `function(context, item)` in the child if it is ready and has capacity, and otherwise directly.

    With one core, no child is started. A result raises ConsenseError if the child has died.

    Args:
        context: The first argument of every call. It is sent to the child once.
        capacity: The number of calls that may be queued for the child.
    """

    def __init__(self, context: Context, capacity: int) -> None:
        self._context, self._capacity, self._total_bytes = context, capacity, 0
        self._is_enabled = (os.process_cpu_count() or 1) > 1
        self._executor = ThreadPoolExecutor(1, "helper")
        self._startup: Future[subprocess.Popen[bytes]] | None = None
        self._calls: list[Future[Any]] = []

    def submit[Item, Result](
        self, function: Callable[[Context, Item], Result], item: Item, size_bytes: int
    ) -> Future[Result]:
        """Return the future result for `item`. If `size_bytes`, the size of its input, is 0, the call is direct."""
        self._total_bytes += size_bytes
        if self._is_enabled and not self._startup and self._total_bytes > MIN_TOTAL_BYTES:
            self._startup = self._executor.submit(self._start_child, pickle.dumps((self._context, function)))
        self._calls = [call for call in self._calls if not call.done()]
        if size_bytes and self._startup and self._startup.done() and len(self._calls) < self._capacity:
            self._startup.result()
            self._calls.append(self._executor.submit(self._call_child, (function, item)))
            return self._calls[-1]
        future = Future[Result]()
        future.set_result(function(self._context, item))
        return future

    def close(self) -> None:
        """Stop the child."""
        self._executor.shutdown(cancel_futures=True)
        if self._startup and not self._startup.cancelled() and not self._startup.exception():
            self._connection.close()
            self._startup.result().kill()
            self._startup.result().wait()

    def _start_child(self, pickled_context: bytes) -> subprocess.Popen[bytes]:
        self._connection, child_end = socket.socketpair()
        with child_end:
            # In its own session, the child does not receive a terminal's Ctrl-C.
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=child_end.fileno(),
                stdout=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                start_new_session=True,
            )
        self._call_child(pickled_context)
        return process

    def _call_child(self, request: object) -> Any:
        try:
            _send_object(self._connection, request)
            result = _receive_object(self._connection)
        except OSError:
            raise ConsenseError("the helper process has exited, perhaps because memory ran out") from None
        if isinstance(result, Exception):
            raise result
        return result


def _serve_calls() -> None:
    configure_process()
    with socket.socket(fileno=0) as connection, suppress(ConnectionError):
        # Unpickling the first function imports its modules, before the child reports that it is ready.
        context, _ = pickle.loads(_receive_object(connection))
        _send_object(connection, None)
        while True:
            function, item = _receive_object(connection)
            try:
                result = function(context, item)
            except Exception as error:
                result = error
            _send_object(connection, result)


if __name__ == "__main__":
    _serve_calls()
