"""A time limit on a call into the user's code."""

import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import NoReturn, TypeVar

Result = TypeVar("Result")


class OutOfTime(BaseException):
    """The limit has passed. It is not an `Exception`, so that the code which it interrupts does not swallow it."""


def within(seconds: float, call: Callable[[], Result]) -> Result:
    """What `call` returns, or `OutOfTime`.

    An alarm stops the call and leaves it in this thread, which a database connection may insist on. Only a Unix
    program's main thread has alarms; elsewhere the call gets a thread, which is left behind if it overruns.

    >>> within(5, lambda: 2 + 2)
    4
    """
    has_alarms = hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()
    return _under_alarm(seconds, call) if has_alarms else _in_thread(seconds, call)


def _under_alarm(seconds: float, call: Callable[[], Result]) -> Result:
    def interrupt(*_: object) -> NoReturn:
        raise OutOfTime

    handler, started = signal.signal(signal.SIGALRM, interrupt), time.monotonic()
    # The alarm repeats, in case the call catches everything.
    pending, interval = signal.setitimer(signal.ITIMER_REAL, seconds, seconds)
    try:
        result = call()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
        elapsed = time.monotonic() - started
        if pending:  # The program's own alarm resumes.
            signal.setitimer(signal.ITIMER_REAL, max(pending - elapsed, 1e-3), interval)
    if elapsed >= seconds:  # The call swallowed the alarm, so its result cannot be trusted.
        raise OutOfTime
    return result


def _in_thread(seconds: float, call: Callable[[], Result]) -> Result:
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    # Not an executor's thread, which the interpreter would wait for at its end.
    threading.Thread(target=run, name="rapcal-teacher", daemon=True).start()
    if not wait([future], seconds).done:
        raise OutOfTime
    return future.result()
