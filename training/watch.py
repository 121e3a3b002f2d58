"""What shows how a stage is going: its losses, a sample of the model's text, and a chart."""

import time
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback

from ..files.output import new_file
from ..protocols import LanguageModel, Tokenizer
from ..tokenization_text import visible_text
from .corpus import Corpus
from .encoding import decode_document
from .progress import say
from .recall import sample_questions
from .recipe import Stage
from .report import loss_curves, plot_losses

CHART_SECONDS = 30  # Drawing takes a fraction of a second, so it is not done at every log entry.
RISE = 0.05  # A validation loss that is this far above its best is no longer noise.
PROMPT_TOKENS = 7
SAMPLE_TEMPERATURE = 0.7


class LiveChart(TrainerCallback):
    """Keeps a chart of the losses up to date, after those of the `earlier` stages."""

    def __init__(self, path: Path, earlier: list[dict[str, Any]], stage: Stage) -> None:
        self.path, self.earlier, self.stage = path, earlier, stage
        self._drawn_at = time.monotonic()

    def on_log(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        is_due = "eval_loss" in kwargs["logs"] or time.monotonic() > self._drawn_at + CHART_SECONDS
        if not is_due or control.should_training_stop:  # The finished stage draws its own.
            return
        curves = loss_curves(state.log_history, self.stage.batch_tokens)
        so_far = {"name": self.stage.name, "tokens": 0, **curves}
        with new_file(self.path, overwrite=True) as draft:
            plot_losses([*self.earlier, so_far], draft)
        self._drawn_at = time.monotonic()


class ValidationNotes(TrainerCallback):
    """Prints each validation loss, and warns once if it has turned upwards."""

    def __init__(self) -> None:
        self._has_warned = False

    def on_evaluate(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        history, loss = state.log_history, kwargs["metrics"]["eval_loss"]
        training = next(entry["loss"] for entry in reversed(history) if "loss" in entry)
        say(f"step {state.global_step:,}: training loss {training:.3f}, validation loss {loss:.3f}")
        best, step = min((e["eval_loss"], e["step"]) for e in history if "eval_loss" in e)
        if loss > best + RISE and not self._has_warned:
            self._has_warned = True
            say(
                f"warning: the validation loss has risen from {best:.3f}, at step {step:,}. If the "
                "training loss still falls, the model is learning its data by heart: give it more "
                "text, or fewer steps."
            )


class Samples(TrainerCallback):
    """Prints what the model writes after the same prompt, at every `validate_every` steps."""

    def __init__(self, corpus: Corpus, tokenizer: Tokenizer, length: int) -> None:
        self.corpus, self.tokenizer, self.length = corpus, tokenizer, length

    def on_evaluate(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if sample := self._write(kwargs["model"]):
            say(f"  sample: {visible_text(sample)}".replace("\n", " / "))

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        is_due = state.global_step % args.eval_steps == 0 or control.should_training_stop
        if is_due and args.eval_strategy == "no":  # With nothing held out, no validation follows.
            self.on_evaluate(args, state, control, **kwargs)

    @torch.compiler.set_stance("force_eager")
    def _write(self, model: LanguageModel) -> str | None:
        corpus, tokenizer = self.corpus, self.tokenizer
        examples = corpus.held_out if len(corpus.held_out) else corpus.training
        options = {"max_new_tokens": self.length, "temperature": SAMPLE_TEMPERATURE, "seed": 0}
        model.eval()  # The next training step switches it back.
        if corpus.chats:
            context = model.config.max_position_embeddings
            for chat, _ in sample_questions(corpus, examples, tokenizer, context):
                return f"[{chat[-1]['content']}] {model.generate(chat, tokenizer, **options)}"
            return None
        longest = examples[corpus.lengths[examples].argmax()]
        words = decode_document(corpus.read(longest, limit=PROMPT_TOKENS), tokenizer).split()
        if prompt := " ".join(words[1:-1] or words):  # The first and the last may be cut.
            return f"[{prompt}]{model.generate(prompt, tokenizer, continue_text=True, **options)}"
        return None
