"""Makes sure that Ctrl-C stops a run."""

import _thread
import contextlib
import sys
import threading
from collections.abc import Iterator

_RETRY_SECONDS = 0.01


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Raises again a KeyboardInterrupt that Python dropped.

    Python cannot raise out of a finaliser or a garbage collector's callback, and freeing a model
    runs thousands of them.
    """
    earlier_hook, retries = sys.unraisablehook, list[threading.Timer]()

    def hook(unraisable: "sys.UnraisableHookArgs") -> None:
        if issubclass(unraisable.exc_type, KeyboardInterrupt):
            retries.append(threading.Timer(_RETRY_SECONDS, _thread.interrupt_main))
            retries[-1].start()
        else:
            earlier_hook(unraisable)

    sys.unraisablehook = hook
    try:
        yield
    finally:
        sys.unraisablehook = earlier_hook
        for retry in retries:
            retry.cancel()
    if retries:
        raise KeyboardInterrupt
