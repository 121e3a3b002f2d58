"""When steps are captured as CUDA graphs, checked without a GPU."""

from contextlib import nullcontext
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from axk2_models import tiny_axk2
from models import largest_error, tiny_model

from sai import decoder_cuda
from sai.decoder import Decoder
from sai.decoder_cuda import GraphRunner, HostWatch
from sai.decoder_torch import TorchRunner

BEAM = np.zeros((1, 1), int)


@pytest.mark.parametrize("kind", ["float32", "int8"])
@pytest.mark.parametrize("family", [tiny_model, tiny_axk2])
def test_a_greedy_step_needs_nothing_from_the_host(family, kind):
    model = family(vocab_size=50)
    model = (model.quantize(kind) if kind == "int8" else model).to("meta")
    buffer = model.init_cache(1, 40, torch.float32)
    buffer.begin(np.array([30]))
    inputs = [buffer.to_device(array) for array in (BEAM, *buffer.place_beams(BEAM))]
    with torch.inference_mode():
        TorchRunner(model).logits(buffer, inputs)
        with HostWatch() as watch:
            assert TorchRunner(model).logits(buffer, inputs).shape == (1, 1, 50)
    assert not watch.needs_host


@pytest.mark.parametrize("read", [bool, float, lambda x: x[x > 0], lambda x: x.unique()])
def test_reading_a_value_is_noticed(read, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    with torch.inference_mode(), HostWatch() as watch:
        x = torch.ones(1)[torch.arange(1)] * 2
        assert not watch.needs_host
        read(x)
    assert watch.needs_host


@pytest.fixture
def idle_streams(monkeypatch):
    """Stand in for CUDA, with two streams, and with graphs that take the step again."""
    streams = [Mock(), Mock()]
    monkeypatch.setattr("sai.decoder.choose_runner", lambda model, **_: GraphRunner(model))
    monkeypatch.setattr(decoder_cuda, "_idle_streams", lambda _: streams)
    monkeypatch.setattr(decoder_cuda, "HostWatch", lambda: nullcontext(Mock(needs_host=False)))
    monkeypatch.setattr(decoder_cuda, "StepGraph", lambda _, step, __, on: Mock(replay=step, on=on))
    for name in ("device", "stream"):
        monkeypatch.setattr(torch.cuda, name, nullcontext)
    monkeypatch.setattr(torch.cuda, "current_stream", Mock)
    return streams


def test_no_two_living_graphs_share_a_stream(idle_streams):
    model, streams = tiny_model(vocab_size=50), set(idle_streams)
    decoders = [Decoder(model, [[1] * 58], 1, 20) for _ in range(3)]
    for decoder in decoders:
        decoder.start()
        for _ in range(12):  # the window widens on the way
            decoder.step(BEAM, BEAM)
    assert decoders[2].runner.graph is None
    assert {decoder.runner.graph.on for decoder in decoders[:2]} == streams
    for decoder in decoders:
        decoder.close()
    assert len(idle_streams) == 2 and set(idle_streams) == streams


def test_after_a_failed_capture_the_steps_run_plainly(idle_streams, monkeypatch):
    capture = Mock(side_effect=RuntimeError("operation not permitted when stream is capturing"))
    monkeypatch.setattr(decoder_cuda, "StepGraph", capture)
    model = tiny_model(vocab_size=50)
    with pytest.warns(RuntimeWarning, match="CUDA graphs: operation not permitted"):
        assert largest_error(model, model, [[1] * 58], beams=1, steps=14) < 1e-4
    assert (capture.call_count, len(idle_streams)) == (1, 2)
