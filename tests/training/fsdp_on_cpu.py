"""`sai`, interrupted and resumed, with FSDP on for CPU processes: PyTorch can shard there too."""

import atexit
import itertools
import os
from pathlib import Path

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


def gloo_threads():
    """Their names, as Linux gives them. Other systems give none."""
    names = [file.read_text().strip() for file in Path("/proc/self/task").glob("*/comm")]
    return [name for name in names if "gloo" in name]


def fail_if_threads_outlive_python():
    if threads := gloo_threads():
        print("still running at exit:", *threads, flush=True)
        os._exit(1)  # An exception at exit would leave the status at 0.


if __name__ == "__main__":
    atexit.register(fail_if_threads_outlive_python)  # It runs after those that SAI registers.
    AcceleratorState.__init__ = set_up_with_fsdp
    hardware.is_sharded = lambda options: True
    SAIForCausalLM.after_optimizer_step = interrupt_the_third_step
    assert main() == 130
    assert main() == 0
    assert next(steps) == 3 + 3 + 3 + 1
    assert gloo_threads() or not Path("/proc").exists(), "the threads have other names now"
