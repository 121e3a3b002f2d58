import pytest
import torch
from torch.nn import functional as F

from sai import modeling_loss as loss_module
from sai.modeling_loss import causal_lm_loss


def problem(seed=0, dtype=torch.float64):
    torch.manual_seed(seed)
    hidden = torch.randn(3, 90, 16, dtype=dtype, requires_grad=True)
    weight = torch.randn(50, 16, dtype=dtype, requires_grad=True)
    targets = torch.randint(50, (3, 90)).masked_fill(torch.rand(3, 90) < 0.3, -100)
    return hidden, weight, targets


def with_gradients(loss, *inputs):
    return loss, *torch.autograd.grad(3 * loss, inputs)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(loss_module, "CPU_CHUNK_LOGITS", 64 * 50)


@pytest.mark.parametrize("seed", range(3))
def test_loss_and_gradients_equal_torchs(seed):
    hidden, weight, targets = problem(seed)
    expected = F.cross_entropy((hidden @ weight.T).flatten(0, 1), targets.flatten())
    torch.testing.assert_close(
        with_gradients(causal_lm_loss(hidden, weight, targets), hidden, weight),
        with_gradients(expected, hidden, weight),
    )


def test_mixed_precision_is_close_and_keeps_fp32_gradients():
    hidden, weight, targets = problem(dtype=torch.float32)
    expected = with_gradients(causal_lm_loss(hidden, weight, targets), hidden, weight)
    with torch.autocast("cpu", torch.bfloat16):
        loss = causal_lm_loss(hidden, weight, targets)
    assert loss != expected[0]
    torch.testing.assert_close(with_gradients(loss, hidden, weight), expected, atol=0.01, rtol=0.02)


def test_no_logits_are_kept_for_the_backward_pass():
    hidden, weight, targets = problem()
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()), lambda t: t):
        causal_lm_loss(hidden, weight, targets)
    assert sum(sizes) < (targets != -100).sum() * len(weight) / 2


def test_rows_with_2_and_9_targets_accumulate_to_the_gradients_of_one_batch():
    hidden, weight, _ = problem()
    targets = torch.full((2, 90), -100)
    targets[0, :2], targets[1, :9] = 1, 2
    whole = causal_lm_loss(hidden[:2], weight, targets)
    parts = sum(causal_lm_loss(hidden[row], weight, targets[row], 11) for row in range(2))
    torch.testing.assert_close(with_gradients(parts, weight), with_gradients(whole, weight))


@pytest.mark.parametrize("num_items", [None, 0, torch.tensor(0)])
def test_no_targets_give_zero(num_items):
    hidden, weight, targets = problem()
    loss = causal_lm_loss(hidden, weight, torch.full_like(targets, -100), num_items)
    assert all(not part.any() for part in with_gradients(loss, hidden, weight))


def test_misshapen_targets_are_refused():
    hidden, weight, targets = problem()
    with pytest.raises(ValueError, match="do not match"):
        causal_lm_loss(hidden, weight, targets[:, 1:])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bits_hold_a_sure_target_and_a_hopeless_one(dtype):
    weight = torch.tensor([[1.0], [0.0], [-25.0]])
    hidden = torch.tensor([[8.0], [8.0]], requires_grad=True)
    targets = torch.tensor([0, 2])
    expected = with_gradients(F.cross_entropy(hidden @ weight.T, targets), hidden)
    with torch.autocast("cpu", dtype):
        loss = causal_lm_loss(hidden, weight, targets)
    torch.testing.assert_close(with_gradients(loss, hidden), expected, atol=0, rtol=0.02)
