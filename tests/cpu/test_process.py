"""Decoding beside other threads, Ctrl-C, forks, and weights that move."""

import gc
import multiprocessing
import os
import random
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
import torch
from axk2_models import tiny_axk2
from cpu_checks import SHAPES
from models import tiny_model

import sai
from sai.cpu_pool import ASLEEP, POOL
from sai.decoder import Decoder
from sai.operators import gather_weights

IDS = torch.tensor([[1, 5, 6, 7, 8, 9], [1, 9, 8, 7, 6, 5]])
OPTIONS = {"max_new_tokens": 3, "min_new_tokens": 3, "num_beams": 3}


@pytest.fixture(autouse=True)
def threads(monkeypatch):
    """Two for the kernels. PyTorch gets one, since more are very slow on a busy machine."""
    monkeypatch.setattr("sai.cpu_runner.usable_threads", lambda: 2)
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def wide_model():
    """Its products are large enough for several threads to share."""
    return tiny_model(vocab_size=50, ff_dim=1024)


def small_axk2():
    return tiny_axk2(num_hidden_layers=2)


def thread_state():
    modes = torch._C._len_torch_function_stack(), torch.is_autocast_enabled("cpu")
    gradients = torch.is_inference_mode_enabled(), torch.is_grad_enabled()
    return modes, gradients, signal.getsignal(signal.SIGINT), threading.active_count()


@pytest.mark.parametrize("family", [wide_model, small_axk2])
def test_ctrl_c_at_any_moment_leaves_the_process_as_it_was(family, operators, monkeypatch):
    def press_ctrl_c(*_):
        pressed.append(True)
        signal.raise_signal(signal.SIGINT)

    # Python itself drops an exception that it raises inside a finalizer or a collector's callback.
    dropped = []
    monkeypatch.setattr(sys, "unraisablehook", lambda error: dropped.append(error.exc_type))
    model, dice = family(), random.Random(0)
    expected = model.generate(IDS, **OPTIONS)
    start = time.perf_counter()
    model.generate(IDS, **OPTIONS)
    duration = time.perf_counter() - start  # this only spreads the interrupts over a call
    handlers = {signal.SIGINT: signal.default_int_handler, signal.SIGALRM: press_ctrl_c}
    handlers = {number: signal.signal(number, new) for number, new in handlers.items()}
    before = thread_state()
    try:
        for _ in range(SHAPES // 4):
            pressed = []
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, dice.uniform(1e-5, duration))
                while not pressed:
                    model.generate(IDS, **OPTIONS)
                if dropped:
                    raise dropped.pop()
            assert thread_state() == before
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        for number, handler in handlers.items():
            signal.signal(number, handler)
    gc.collect()
    assert thread_state()[:2] == before[:2]
    assert model.generate(IDS, **OPTIONS).equal(expected)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_loads_a_model_and_finishes_an_open_stream(tokenizer):
    def child():
        assert first + "".join(pieces) == expected
        loaded, _ = sai.load(device="cpu")
        assert loaded.generate("xin chào", tokenizer, 9, 1) == expected
        assert loaded(IDS).logits.allclose(logits)

    torch.set_num_threads(2)
    model, _ = sai.load(device="cpu")
    logits = model(IDS).logits  # this starts PyTorch's own threads
    expected = model.generate("xin chào", tokenizer, 9, 1)
    pieces = model.stream("xin chào", tokenizer, 9, 1)
    first = next(pieces)
    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(200)
    assert process.exitcode == 0
    assert first + "".join(pieces) == expected


@pytest.mark.parametrize("move", ["share_memory", "bfloat16", "gather"])
def test_weights_may_move_between_two_steps(move):
    def logits(change):
        model = wide_model().bfloat16().float()
        with closing(Decoder(model, [[1, 2, 3]], 1, 5)) as decoder:
            decoder.start()
            change(model)
            litter = [torch.full_like(weight, torch.nan) for weight in model.parameters()]
            found = decoder.step(np.array([[4]]), np.array([[0]])).tolist()
        del litter  # it took the place of any freed memory
        return found

    change = gather_weights if move == "gather" else getattr(torch.nn.Module, move)
    assert logits(change) == logits(lambda _: None)


def test_gathering_keeps_views_that_start_at_one_address_apart():
    model, values = torch.nn.Module(), torch.rand(4, 4)
    views = {"whole": values, "tied": values, "turned": values.T, "row": values[0]}
    for name, view in views.items():
        model.register_buffer(name, view.detach())
    gather_weights(model)
    assert all(getattr(model, name).equal(view) for name, view in views.items())
    assert model.whole.data_ptr() == model.tied.data_ptr() != values.data_ptr()


def test_callers_on_many_threads_get_their_own_answers(monkeypatch):
    monkeypatch.setattr("sai.cpu_runner.usable_threads", lambda: 4)
    model, prompts = wide_model(), [(IDS + shift) for shift in range(24)]
    expected = [model.generate(ids, **OPTIONS).tolist() for ids in prompts]
    with ThreadPoolExecutor(4) as callers:
        found = callers.map(lambda ids: model.generate(ids, **OPTIONS).tolist(), prompts)
    assert list(found) == expected


def test_all_decoders_share_one_pool_whose_idle_threads_sleep(monkeypatch):
    monkeypatch.setattr("sai.cpu_runner.usable_threads", lambda: 3)
    model = wide_model()
    model.generate(IDS, **OPTIONS)
    threads, decoders = threading.enumerate(), [Decoder(model, [[1, 2, 3]]) for _ in range(4)]
    for decoder in decoders:
        decoder.start()
    assert POOL.size >= 3
    assert set(threading.enumerate()) <= set(threads)
    deadline = time.monotonic() + 100
    while not POOL.threads[1 : POOL.size, ASLEEP].all():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("wanted", [1, 64])
def test_the_kernels_take_pytorchs_threads_but_no_more_than_the_cores(wanted, monkeypatch):
    monkeypatch.undo()
    model = wide_model()
    torch.set_num_threads(wanted)
    count = int(model.describe_operators().split()[3])
    assert 1 <= count <= min(wanted, os.cpu_count())
    assert torch.get_num_threads() == wanted
