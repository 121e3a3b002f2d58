"""SAI's training defaults against Transformers' Llama with Trainer and fused AdamW, on a CPU.

    python benchmarks/training.py speed DATA     the time to reach the same validation loss
    python benchmarks/training.py memory DATA    the peak memory of a step of the 35M shape

Both sides get the same shape, rows and batch. Each run has a process of its own and one thread.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import torch
import transformers

import sai
from sai.training.corpus import Corpus
from sai.training.hardware import choose_precision, training_arguments
from sai.training.models import first_model, prepare_for_stage
from sai.training.recipe import Recipe, RunOptions, Stage
from sai.training.rows import count_targets, training_rows, validation_rows
from sai.training.trainer import StageTrainer, with_labels

SAI_DEFAULTS = {"side": "SAI", "precision": "auto", "optimizer": "muon", "rate": 0.01}
SMALL = {"d_model": 256, "num_heads": 4, "num_kv_heads": 2, "num_layers": 4, "ff_dim": 768}
PRESET_35M = {"preset": "35M"}
MEMORY_STEPS = 3


@dataclass(frozen=True)
class Run:
    side: str  # "SAI" or "Llama"
    shape: dict  # a recipe's [model]
    row_length: int
    steps: int
    rate: float
    precision: str
    validation_tokens: int = 0
    checkpointing: bool = False
    optimizer: str = "adamw"
    passes: int = 1  # of 2,048 tokens each, in a step


@dataclass(frozen=True)
class Result:
    seconds: float
    tokens_a_second: float  # without the first step
    peak_megabytes: float  # above what the imports and the data take
    loss: float


class StepClock(transformers.TrainerCallback):
    def on_train_begin(self, *args, **kwargs):
        self.times = [time.perf_counter()]

    def on_step_end(self, args, state, control, **kwargs):
        self.times.append(time.perf_counter())
        control.should_save = False


def llama_trainer(config, run, rows, folder):
    transformers.set_seed(0)
    shape = {name: getattr(config, name) for name in ("vocab_size", *config.attribute_map)}
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(**shape, tie_word_embeddings=True)
    )
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=run.steps,
        learning_rate=run.rate,
        warmup_steps=run.steps // 10,
        lr_scheduler_type="warmup_stable_decay",  # SAI's schedule
        lr_scheduler_kwargs={"num_decay_steps": run.steps // 2, "decay_type": "linear"},
        optim="adamw_torch_fused",
        per_device_train_batch_size=2048 // run.row_length,
        gradient_accumulation_steps=run.passes,
        train_sampling_strategy="sequential",
        remove_unused_columns=False,
        use_cpu=True,
        bf16=run.precision == "bf16",
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(model, arguments, with_labels, train_dataset=rows)
    trainer.remove_callback(transformers.PrinterCallback)
    return trainer


@torch.no_grad()
def validation_loss(model, rows):
    batches = [with_labels([rows[index]]) for index in range(len(rows))]
    total = sum(model.eval()(**batch, num_items_in_batch=1).loss.item() for batch in batches)
    return total / max(1, sum(count_targets(batch).item() for batch in batches))


def peak_megabytes():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def measure(run, corpus_folder):
    torch.set_num_threads(1)
    stage = Stage(run.side, ["text"], run.row_length, 2048 * run.passes, run.rate, run.steps)
    stage = replace(stage, warmup_steps=run.steps // 20, optimizer=run.optimizer)
    recipe = Recipe({"text": ""}, (stage,), run.shape | {"dropout": 0.0})
    corpora = {"text": Corpus(corpus_folder)}
    rows = training_rows(stage, corpora, 0, {})
    held_out = validation_rows(stage, corpora, rows, run.validation_tokens)
    with torch.device("meta"):
        config = first_model(recipe)[0].config
    before = peak_megabytes()
    with tempfile.TemporaryDirectory() as folder:
        if run.side == "SAI":
            options = RunOptions("cpu", run.precision, micro_batch_tokens=2048)
            options = replace(options, activation_checkpointing=run.checkpointing)
            arguments = training_arguments(stage, run.steps, options, 0, Path(folder), False)
            model, tokenizer = first_model(recipe)
            model = prepare_for_stage(model, stage, options, 0)
            trainer = StageTrainer(model, tokenizer, arguments, stage, rows, held_out)
            trainer.remove_callback(trainer.progress)
        else:
            trainer = llama_trainer(config, run, rows, folder)
        trainer.add_callback(clock := StepClock())
        trainer.train()
    return Result(
        seconds=clock.times[-1] - clock.times[0],
        tokens_a_second=(run.steps - 1) * stage.batch_tokens / (clock.times[-1] - clock.times[1]),
        peak_megabytes=peak_megabytes() - before,
        loss=validation_loss(trainer.model, held_out),
    )


def in_new_process(run, corpus):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = pool.submit(measure, run, corpus.folder).result()
    name = f"{run.side}, {run.precision}, {run.optimizer}{', checkpointing' * run.checkpointing}"
    print(
        f"{name:33} rate {run.rate:<7g} {run.steps:4} steps of {run.passes:2} passes "
        f"{result.seconds:6.1f} s {result.tokens_a_second:6.0f} tokens/s "
        f"{result.peak_megabytes:6.0f} MB"
        + (f"  loss {result.loss:.3f}" if run.validation_tokens else ""),
        flush=True,
    )
    return result


def tuned(run, corpus):
    """Halve or double the rate until the best has a worse one on each side."""
    results, best = {}, run.rate
    while untried := [rate for rate in (best, best / 2, best * 2) if rate not in results]:
        results[untried[0]] = in_new_process(replace(run, rate=untried[0]), corpus)
        best = min(results, key=lambda rate: results[rate].loss)
    return results[best]


def speed(corpus, arguments):
    llama = Run("Llama", SMALL, 256, arguments.steps, 5e-4, arguments.llama_precision, 32_768)
    best = tuned(llama, corpus)
    for share in (0.3, 0.4, 0.5, 0.65, 0.8, 1.0):  # each a whole run, with its own decay
        steps = round(share * arguments.steps)
        ours = replace(llama, steps=steps, **SAI_DEFAULTS)
        if (result := in_new_process(ours, corpus)).loss <= best.loss:
            print(f"SAI reached {best.loss:.3f} in {result.seconds / best.seconds:.2f} of the time")
            return
    print(f"SAI did not reach {best.loss:.3f} in as many steps")


def memory(corpus, arguments):
    llama = Run("Llama", PRESET_35M, 2048, MEMORY_STEPS, 1e-3, arguments.llama_precision)
    for precision in sorted({"fp32", llama.precision}):  # fp32 is Trainer's default
        in_new_process(replace(llama, precision=precision), corpus)
    for change in ({}, {"checkpointing": True}, {"optimizer": "adamw"}):
        in_new_process(replace(llama, **SAI_DEFAULTS | change), corpus)
    for side in ({}, SAI_DEFAULTS):  # the smallest step of the 35M recipe
        in_new_process(replace(llama, steps=2, passes=16, **side), corpus)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("benchmark", choices=["speed", "memory"])
    parser.add_argument("data", help="documents, in any format that `sai train` reads")
    parser.add_argument("--steps", type=int, default=250, help="Llama's, of 2,048 tokens each")
    ours = choose_precision(RunOptions("cpu"))
    parser.add_argument("--llama-precision", choices=["fp32", "bf16"], default=ours)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        tokenizer = sai.SAITokenizer.from_pretrained(sai.STARTER)
        corpus = Corpus.prepare(arguments.data, tokenizer, Path(cache), held_out=200)
        {"speed": speed, "memory": memory}[arguments.benchmark](corpus, arguments)


if __name__ == "__main__":
    main()
