"""Keep PyTorch usable after Ctrl-C, and in a forked process."""

import ctypes
import os
import signal
import sys
import threading
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import torch

OMP_PAUSE_SOFT = 1


def uninterrupted[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Hold back Ctrl-C until `function` returns, so keep it to one short piece of work.

    Python can raise KeyboardInterrupt inside a context manager's own entry or exit. That would
    leave one of PyTorch's modes switched on, one of Numba's locks held, or a module half imported.
    """

    @wraps(function)
    def run(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        handler = signal.getsignal(signal.SIGINT)
        if not callable(handler) or threading.current_thread() is not threading.main_thread():
            return function(*arguments, **options)  # Python raises it only in the main thread
        held: list[Any] = []
        try:
            signal.signal(signal.SIGINT, lambda *interrupt: held.append(interrupt))
            return function(*arguments, **options)
        finally:
            signal.signal(signal.SIGINT, handler)
            if held:
                handler(*held[0])

    return run


def inference[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Run `function` in inference mode, uninterrupted."""
    return uninterrupted(torch.inference_mode()(function))


def _rebuild_thread_pool() -> None:
    """Have one new thread set PyTorch up in a forked child, before several can try at once.

    After `torch.set_num_threads`, the first new thread replaces a pool that the fork has spoilt.
    The threads with which Transformers loads weights would race to do that, and fail.
    """
    thread = threading.Thread(target=torch.get_num_threads)
    thread.start()
    thread.join()


if sys.platform == "linux":
    os.register_at_fork(after_in_child=_rebuild_thread_pool)
    # A child's first parallel operator would wait for ever for the parent's OpenMP threads.
    # So they end before a fork, and each process starts its own when it next needs them.
    if _pause := getattr(ctypes.CDLL(torch._C.__file__), "omp_pause_resource_all", None):
        os.register_at_fork(before=partial(_pause, OMP_PAUSE_SOFT))
