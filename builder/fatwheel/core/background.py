"""Gets ready for later steps while another program runs."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from threading import Thread

# After each of its system calls, the waiting thread must get the GIL back. The default is 5 ms.
_SWITCH_SECONDS = 0.0001


@contextmanager
def meanwhile(tasks: Iterable[Callable[[], object]]) -> Iterator[None]:
    """The tasks only warm caches, so a failure is left for the step that needs the result."""

    def run_all() -> None:
        for task in tasks:
            with suppress(Exception):
                task()

    thread, usual = Thread(target=run_all), sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)
    thread.start()
    try:
        yield
    finally:
        thread.join()
        sys.setswitchinterval(usual)
