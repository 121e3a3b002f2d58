"""Steps replayed as CUDA graphs, against the plain forward pass on the CPU.

Without an NVIDIA GPU, `test_decoder_cuda_logic.py` checks what it can.
"""

import copy
import gc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
import torch
from axk2_models import tiny_axk2
from models import largest_error, tiny_model

from sai.decoder import Decoder
from sai.decoder_cuda import StepGraph

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU"),
    pytest.mark.filterwarnings("error:SAI decodes with PyTorch"),
]


@pytest.fixture
def replays(monkeypatch):
    """The shape of each step that a graph ran."""
    shapes, replay = [], StepGraph.replay

    def counted(graph, inputs):
        shapes.append(inputs[-1].shape)
        return replay(graph, inputs)

    monkeypatch.setattr(StepGraph, "replay", counted)
    return shapes


def forced(model, length, seed=0, **options):
    ids = torch.randint(50, (1, 9), generator=torch.Generator().manual_seed(seed)).to(model.device)
    lengths = {"max_new_tokens": length, "min_new_tokens": length}
    return model.generate(ids, attention_mask=torch.ones_like(ids), **lengths, **options).tolist()


@pytest.mark.parametrize("beams", [1, 5])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_graphs_follow_the_window_as_it_widens(dtype, beams, replays):
    reference = tiny_model(vocab_size=50)
    model = copy.deepcopy(reference).to("cuda", dtype)
    error = largest_error(model, reference, [[1, 2, 3] * 15, [4], [5] * 40], beams, steps=40)
    assert error < max(1e-4, 30 * torch.finfo(dtype).eps)
    assert len(replays) >= 25
    assert len(set(replays)) >= 2


@pytest.mark.parametrize("kind", ["int8", "lora"])
def test_changed_layers_are_captured_too(kind, replays):
    reference = tiny_model(vocab_size=50)
    if kind == "int8":
        reference.quantize("int8")
    else:
        from peft import LoraConfig, inject_adapter_in_model

        lora = LoraConfig(r=6, target_modules=["wqkv", "down"], init_lora_weights=False)
        inject_adapter_in_model(lora, reference)
    model = copy.deepcopy(reference).cuda()
    assert largest_error(model, reference, [[1, 2, 3]], 3, steps=12) < 1e-4
    assert replays


@pytest.mark.parametrize("beams", [1, 7])
def test_a_mixture_of_experts_decodes_whether_or_not_its_step_needs_the_host(beams, replays):
    reference = tiny_axk2()
    model = copy.deepcopy(reference).cuda()
    assert largest_error(model, reference, [[1, 2, 3] * 5], beams, steps=14) < 2e-4
    assert bool(replays) == (beams == 1)


@pytest.mark.parametrize(
    "reading",
    [
        lambda x: x / x.abs().max().item(),
        lambda x: x * torch.ones(x.shape[-1]).to(x.device),
        lambda x: x + 0 * x[x > 0].sum(),
        lambda x: x if x.abs().max() > 0 else -x,
    ],
    ids=["item", "copy", "mask", "branch"],
)
def test_a_step_that_needs_the_host_is_not_captured(reading, replays):
    reference = tiny_model(vocab_size=50)
    model = copy.deepcopy(reference).cuda()
    norm = model.norm.forward
    model.norm.forward = lambda x: norm(reading(x))
    assert largest_error(model, reference, [[1, 2, 3]], 2, steps=10) < 1e-3
    assert not replays


def test_hooks_see_every_step():
    model, seen = tiny_model(vocab_size=50).cuda(), []
    model.lm_head.register_forward_hook(lambda *_: seen.append(1))
    forced(model, 20)
    assert len(seen) == 20


def test_threads_generate_at_once(replays):
    model = tiny_model(vocab_size=50).cuda()

    def answer(seed):
        return forced(model, 80, seed, num_beams=3)

    expected = list(map(answer, range(12)))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(answer, range(12))) == expected
    assert replays


def test_a_graph_outlives_another_decoders(replays):
    model, beams = tiny_model(vocab_size=50, d_model=512, ff_dim=4096).cuda(), np.zeros((1, 5), int)

    def logits(between_steps):
        with closing(Decoder(model, [[1, 2, 3]], 5, 10)) as decoder:
            decoder.start()
            for _ in range(8):
                between_steps()
                torch.cuda.empty_cache()
                found = decoder.step(beams, beams)
        return found.tolist()

    assert logits(lambda: forced(model, 9, num_beams=5)) == logits(lambda: None)
    assert replays


def test_calls_leave_no_memory_behind():
    model = tiny_model(vocab_size=50).cuda()

    def reserved_after(calls):
        for _ in range(calls):
            forced(model, 80)
        gc.collect()
        return torch.cuda.memory_reserved()

    settled = reserved_after(3)
    assert reserved_after(10) <= settled
