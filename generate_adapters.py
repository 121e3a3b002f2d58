"""Refuse the PEFT adapters that act outside the network, where our search would miss them."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, cast

from torch import nn


def check_adapters(model: nn.Module, wrapper: object = None) -> None:
    """`wrapper` is the PEFT model around `model`; during its own `generate` we can find it."""
    # PEFT hooks these arguments onto its layers for one call, and leaves them there on an error.
    by_row = [
        module._forward_pre_hooks.pop(key)
        for module in model.modules()
        for key, hook in list(module._forward_pre_hooks.items())
        if {"adapter_names", "alora_offsets"} & getattr(hook, "keywords", {}).keys()
    ]
    if not hasattr(wrapper, "peft_config"):
        wrapper = getattr(model.prepare_inputs_for_generation, "__self__", model)
    configs = getattr(wrapper, "peft_config", {}).values()
    unsupported = {
        "prompt or prefix tuning": any(each.is_prompt_learning for each in configs),
        "aLoRA": any(getattr(each, "alora_invocation_tokens", None) for each in configs),
        "adapter_names": by_row,
    }
    for name, present in unsupported.items():
        if present:
            raise ValueError(f"SAI does not support PEFT's {name}; use one LoRA at a time")


def checks_adapters[Method: Callable[..., Any]](method: Method) -> Method:
    """Run `check_adapters` before a method that PEFT does not know, and only passes on."""
    return cast(Method, _CheckedMethod(method))


class _CheckedMethod:
    """A method that finds out which PEFT model, if any, it was fetched through.

    A tuned prompt lives in PEFT's wrapper, and leaves no mark on the model inside. The wrapper
    shows itself only when its `__getattr__` fetches the method, so the caller's frame is the one
    place to look, short of patching PEFT or hooking every module in the process.
    """

    def __init__(self, method: Callable[..., Any]) -> None:
        self.method = method

    def __get__(self, model: nn.Module | None, owner: type | None = None) -> Callable[..., Any]:
        if model is None:
            return self.method
        caller = sys._getframe(1)
        wrapper = caller.f_locals.get("self") if caller.f_code.co_name == "__getattr__" else None

        @wraps(self.method.__get__(model))
        def checked(*arguments: Any, **options: Any) -> Any:
            check_adapters(model, wrapper)
            return self.method(model, *arguments, **options)

        return checked
