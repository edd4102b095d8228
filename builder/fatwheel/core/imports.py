"""Imports modules while another program runs."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from threading import Thread

# After each of its system calls, the waiting thread must get the GIL back. The default is 5 ms.
_SWITCH_SECONDS = 0.0001


@contextmanager
def importing_meanwhile(names: Iterable[str]) -> Iterator[None]:
    def import_all() -> None:
        for name in names:
            with suppress(Exception):  # it shows where the module is used
                import_module(name)

    thread, usual = Thread(target=import_all), sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)
    thread.start()
    try:
        yield
    finally:
        thread.join()
        sys.setswitchinterval(usual)
