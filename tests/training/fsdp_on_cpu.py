"""`sai`, interrupted and resumed, with FSDP on for CPU processes: PyTorch can shard there too."""

import itertools

from accelerate import DistributedType, PartialState
from accelerate.state import AcceleratorState

from sai import SAIForCausalLM
from sai.cli import main
from sai.training import hardware

steps = itertools.count(1)
set_up = AcceleratorState.__init__


def set_up_with_fsdp(state, *args, fsdp_plugin=None, **kwargs):
    set_up(state, *args, fsdp_plugin=fsdp_plugin, **kwargs)
    if fsdp_plugin is not None:
        state.distributed_type, state.fsdp_plugin = DistributedType.FSDP, fsdp_plugin
        PartialState._shared_state["distributed_type"] = DistributedType.FSDP


def interrupt_the_third_step(model):
    assert hasattr(model.embed.weight, "full_tensor"), "the model is not sharded"
    if next(steps) == 3:
        raise KeyboardInterrupt


if __name__ == "__main__":
    AcceleratorState.__init__ = set_up_with_fsdp
    hardware.is_sharded = lambda options: True
    SAIForCausalLM.after_optimizer_step = interrupt_the_third_step
    assert main() == 130
    assert main() == 0
    assert next(steps) == 3 + 3 + 3 + 1
