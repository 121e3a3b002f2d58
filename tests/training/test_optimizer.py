import pytest
import torch
from models import tiny_model

from sai.training.optimizer import (
    MuonWithAdamW,
    batches_of_one_shape,
    build_optimizer,
    orthogonalize,
    rate_factor,
)
from sai.training.recipe import Stage


def stage(**settings):
    return Stage("s", ["a"], 8, 8, learning_rate=0.1, steps=10, **settings)


def descend(make_optimizer, start, gradients):
    weight = torch.nn.Parameter(start.clone())
    optimizer = make_optimizer(weight)
    for gradient in gradients:
        weight.grad = gradient.clone()
        optimizer.step()
    return weight.detach()


def ours(muon):
    return lambda w: MuonWithAdamW([{"params": [w], "lr": 0.1, "weight_decay": 0.2, "muon": muon}])


@pytest.mark.parametrize("shape", [(16, 48), (48, 16), (3, 40, 8)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_orthogonalising_keeps_the_singular_vectors_and_levels_the_values(shape, dtype):
    torch.manual_seed(0)
    matrices = torch.randn(shape) * 1e-4
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    core = left.mT @ orthogonalize(matrices, dtype) @ right.mT
    values = core.diagonal(dim1=-2, dim2=-1)
    assert 0.6 < values.min() < values.max() < 1.25
    assert (core - values.diag_embed()).abs().max() < 0.06


def test_adamw_equals_torchs():
    torch.manual_seed(0)
    start, *gradients = torch.randn(6, 4, 5)
    theirs = descend(
        lambda w: torch.optim.AdamW([w], 0.1, (0.9, 0.99), weight_decay=0.2), start, gradients
    )
    torch.testing.assert_close(descend(ours(False), start, gradients), theirs)


@pytest.mark.parametrize("shape", [(16, 64), (96, 48)])
def test_muon_follows_torchs_up_to_the_evening_of_rows(shape):
    torch.manual_seed(0)
    start, gradients = torch.zeros(shape), torch.randn(4, *shape)
    theirs = descend(lambda w: torch.optim.Muon([w], 0.1, weight_decay=0.2), start, gradients)
    assert (descend(ours(True), start, gradients) - theirs).norm() < 0.1 * theirs.norm()


def test_muon_gives_a_weak_row_a_full_step():
    torch.manual_seed(0)
    gradient = torch.randn(64, 8)
    gradient[0] *= 0.01
    sizes = descend(ours(True), torch.zeros(64, 8), [gradient]).norm(dim=1)
    torch.testing.assert_close(sizes, sizes.mean().expand(64), rtol=1e-3, atol=0)


def test_each_of_a_stack_of_experts_moves_as_it_would_alone():
    torch.manual_seed(0)
    start, *gradients = torch.randn(4, 3, 24, 8)
    for gradient in gradients:
        gradient[2] = 0  # an expert that no token chose
    alone = [descend(ours(True), start[i], [g[i] for g in gradients]) for i in range(3)]
    torch.testing.assert_close(descend(ours(True), start, gradients), torch.stack(alone))


def test_only_the_blocks_matrices_get_muon():
    model = tiny_model()
    names = {id(weight): name for name, weight in model.named_parameters()}
    groups = build_optimizer(model, stage(), torch.float32).param_groups
    muon = {names[id(w)].split(".")[-2] for g in groups if g["muon"] for w in g["params"]}
    assert muon == {"wqkv", "wo", "gate_up", "down"}
    assert sum(len(group["params"]) for group in groups) == len(names)
    plain = build_optimizer(model, stage(optimizer="adamw"), torch.float32).param_groups
    assert {(group["muon"], group["lr"]) for group in plain} == {(False, 0.1)}


def test_the_rate_rises_stays_and_falls():
    settings = stage(warmup_steps=3, decay_share=0.4, final_learning_rate=0.02)
    factors = [rate_factor(settings, 10, step) for step in range(11)]
    assert factors == pytest.approx([0.25, 0.5, 0.75, 1, 1, 1, 1, 0.8, 0.6, 0.4, 0.2])


def test_weights_that_are_batched_move_as_they_would_alone(monkeypatch):
    monkeypatch.setattr("sai.training.optimizer.CPU_BATCH_WEIGHTS", 2 * 24 * 8)
    torch.manual_seed(0)
    histories = [torch.randn(4, *shape) for shape in [(24, 8), (8, 24)] * 3]
    weights = [torch.nn.Parameter(history[0].clone()) for history in histories]
    assert [len(batch) for batch in batches_of_one_shape(weights)] == [2, 1, 2, 1]
    optimizer = MuonWithAdamW([{"params": weights, "lr": 0.1, "weight_decay": 0.2, "muon": True}])
    for step in range(1, 4):
        for weight, history in zip(weights, histories, strict=True):
            weight.grad = history[step].clone()
        optimizer.step()
    for weight, (start, *gradients) in zip(weights, histories, strict=True):
        torch.testing.assert_close(weight.detach(), descend(ours(True), start, gradients))
