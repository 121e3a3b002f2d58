"""Run a list of kernel calls on the process's one pool of threads, without Python.

The caller and the helpers claim tasks one by one, so nobody waits for a thread that holds no task.
A whole run is a single native call. No exception can cut it short, and once it returns no helper
touches its memory.
"""

import ctypes
import os
import threading
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import torch
from numpy import ndarray as Array

from .cpu_atomic import address_of, call_address, increment, pause, read, replace, word, write
from .cpu_compile import Call, kernel
from .decoder_safety import uninterrupted

# The threads share a board of these numbers, each on its own cache line. The first three count
# tasks since the process began, so a helper that was delayed can never claim a task twice.
RELEASED, CLAIMED, FINISHED, FIRST_TASK, TABLE, THREADS, FAILED, IN_USE = range(8)
BOARD_SHAPE = 8, 16
# A program's table has a row of these for each task.
FUNCTION, TASK, TASKS, OPERANDS, NEXT_CALLS_TASKS = range(5)
ROW_BYTES = 5 * 8
# Each thread has a row of these: whether it must be woken, and the lock that it sleeps on.
ASLEEP, LOCK = range(2)

MOST_THREADS = 256
# A thread without work looks again this many times, a few nanoseconds apart, before it sleeps.
# A helper bridges the search between two steps. The caller waits only for another thread's task.
CALLER_TURNS, HELPER_TURNS = 100_000, 500_000
NAP_MICROSECONDS, FOR_EVER = 10, -1

# CPython's own locks work on every platform, and without the GIL.
_new_lock = ctypes.CFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_longlong, ctypes.c_int)(
    ("PyThread_acquire_lock_timed", ctypes.pythonapi)
)
ACQUIRE, RELEASE = (
    ctypes.cast(function, ctypes.c_void_p).value or 0
    for function in (_acquire, ctypes.pythonapi.PyThread_release_lock)
)


def usable_threads() -> int:
    """PyTorch's setting, up to the number of cores, since waiting threads keep theirs busy."""
    return min(torch.get_num_threads(), os.process_cpu_count() or 1, MOST_THREADS)


class Pool:
    """Thread 0 is whoever runs a program. Helpers start when first needed, and then stay."""

    def __init__(self) -> None:
        self.board = np.zeros(BOARD_SHAPE, np.int64)
        self.threads = np.zeros((MOST_THREADS, 2), np.int64)
        self.reset()

    def reset(self) -> None:
        """Forget all helpers, as a forked child must. Programs go on using the same arrays."""
        self.board[:], self.threads[:] = 0, 0
        self.threads[0, LOCK] = _held_lock()
        self.size, self._growing = 1, threading.Lock()

    @uninterrupted
    def grow(self, size: int) -> None:
        shared = map(torch.from_numpy, (self.board, self.threads))
        call = Call(help_out, 1, [*shared, ACQUIRE])
        function = call.compile().ctypes

        def serve(thread: int) -> None:
            function(thread, 1, call.address)

        # If no thread can start, as when Python is exiting, fewer threads do the work.
        with self._growing, suppress(RuntimeError):
            for thread in range(self.size, size):
                self.threads[thread, LOCK] = _held_lock()
                name = f"sai-kernels-{thread}"
                threading.Thread(target=serve, args=[thread], name=name, daemon=True).start()
                self.size += 1

    def rest(self) -> None:
        """Send the helpers to sleep now, since no further step is about to come."""
        self.board[THREADS, 0] = 0


def _held_lock() -> int:
    lock = _new_lock()
    _acquire(lock, 0, 0)
    return lock


class Program:
    """Calls that run in order, with the tasks of each one in parallel."""

    def __init__(self, calls: Sequence[Call], threads: int) -> None:
        self.calls, self._threads = calls, threads
        following = [call.tasks for call in calls[1:]] + [0]
        table = [
            (call.compile().address, task, call.tasks, call.address, next_tasks)
            for call, next_tasks in zip(calls, following, strict=True)
            for task in range(call.tasks)
        ]
        self._own_board = np.zeros(BOARD_SHAPE, np.int64)
        arrays = np.array(table, np.int64), self._own_board, POOL.board, POOL.threads
        self._start = Call(lead, 1, [*map(torch.from_numpy, arrays), threads, ACQUIRE, RELEASE])
        self._function = self._start.compile().ctypes
        self._storages = [*{id(each): each for call in calls for each in call.storages}.values()]
        self._addresses = self._current_addresses()
        if POOL.size < threads:
            POOL.grow(threads)

    def is_valid(self) -> bool:
        """False once an operand's memory has moved, as it does in `share_memory`."""
        return self._current_addresses() == self._addresses

    def run(self) -> None:
        if POOL.size < self._threads:  # after a fork
            POOL.grow(self._threads)
        self._function(0, 1, self._start.address)  # this releases the GIL
        if self._own_board[FAILED, 0]:
            raise RuntimeError("a CPU kernel failed; its own error is printed above")

    def _current_addresses(self) -> list[int]:
        return list(map(torch.UntypedStorage.data_ptr, self._storages))


@kernel
def lead(
    _: int,
    __: int,
    table: Array,
    own_board: Array,
    shared_board: Array,
    threads: Array,
    count: int,
    acquire: int,
    release: int,
) -> None:
    """Run a program. While another caller has the helpers, this one works alone."""
    helped = count > 1 and replace((shared_board, IN_USE, 0, 1))
    board = shared_board if helped else own_board
    first = read((board, FINISHED))
    write((board, FIRST_TASK, first))
    write((board, TABLE, address_of((table,))))
    write((board, FAILED, 0))
    write((board, THREADS, count))
    write((board, RELEASED, first + table[0, TASKS]))
    for helper in range(1, count if helped else 1):
        if replace((threads, helper, 1, 0)):
            call_address((release, threads[helper, LOCK], 0, 0))
    idle = 0
    while read((board, FINISHED)) < first + len(table):
        idle = 0 if run_a_task(board) else idle + 1
        if idle > CALLER_TURNS:  # the thread that holds the task may be waiting for this core
            call_address((acquire, threads[0, LOCK], NAP_MICROSECONDS, 0))
    own_board[FAILED, 0] = read((board, FAILED))
    write((board, IN_USE, 0))


@kernel
def help_out(thread: int, _: int, board: Array, threads: Array, acquire: int) -> None:
    """A helper's whole life. If it falls asleep just as a run starts, the next run wakes it."""
    idle = 0
    while True:
        if thread >= read((board, THREADS)) or (idle > HELPER_TURNS and not read((board, IN_USE))):
            write((threads, thread, 1))
            call_address((acquire, threads[thread, LOCK], FOR_EVER, 0))
            idle = 0
        elif idle > HELPER_TURNS:
            call_address((acquire, threads[thread, LOCK], NAP_MICROSECONDS, 0))
        idle = 0 if run_a_task(board) else idle + 1


@kernel
def run_a_task(board: Array) -> bool:
    """False if there is none to claim. Whoever finishes a call releases the next call's tasks."""
    ticket = read((board, CLAIMED))
    if ticket >= read((board, RELEASED)) or not replace((board, CLAIMED, ticket, ticket + 1)):
        pause((board,))
        return False
    # The table is safe to read only while this task keeps the run from ending.
    row = read((board, TABLE)) + (ticket - read((board, FIRST_TASK))) * ROW_BYTES
    task, tasks, following = word((row, TASK)), word((row, TASKS)), word((row, NEXT_CALLS_TASKS))
    function, operands = word((row, FUNCTION)), word((row, OPERANDS))
    # After a failure the other tasks are skipped, because their indices may be unwritten memory.
    if not read((board, FAILED)) and not call_address((function, task, tasks, operands)):
        write((board, FAILED, 1))
    end_of_call = ticket - task + tasks
    if increment((board, FINISHED)) == end_of_call and following:
        write((board, RELEASED, end_of_call + following))
    return True


POOL = Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=POOL.reset)
