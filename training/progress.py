"""What a person sees during a stage."""

import sys
from typing import Any

from tqdm import tqdm
from transformers import TrainerCallback

BAR = "{desc} {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt}, {rate_fmt}, {remaining} left{postfix}"
LOG_FILE_SECONDS = 30


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


class Progress(TrainerCallback):
    """One bar that counts tokens, with their rate, the time left and the latest losses."""

    def __init__(self, name: str, batch_tokens: int) -> None:
        self.name, self.batch_tokens = name, batch_tokens
        self.losses: dict[str, str] = {}
        self.bar = tqdm(disable=True)

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.bar = tqdm(
            desc=self.name,
            initial=state.global_step * self.batch_tokens,
            total=state.max_steps * self.batch_tokens,
            unit=" tokens",
            unit_scale=True,
            bar_format=BAR,
            mininterval=0.2 if sys.stderr.isatty() else LOG_FILE_SECONDS,
            maxinterval=2 * LOG_FILE_SECONDS,
            disable=not state.is_world_process_zero,
        )

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.bar.update(self.batch_tokens)

    def on_log(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        for key, label in (("loss", "loss"), ("eval_loss", "validation")):
            if key in kwargs["logs"]:
                self.losses[label] = f"{label} {kwargs['logs'][key]:.3f}"
        self.bar.set_postfix_str(", ".join(self.losses.values()), refresh=False)

    def close(self) -> None:
        """End the bar's line, also before an error is printed."""
        self.bar.close()
