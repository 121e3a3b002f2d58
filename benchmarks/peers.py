"""A worker that times one other engine, in the environment of peers.txt.

    python benchmarks/peers.py LLAMA_FOLDER CACHE_FOLDER

Each line of standard input is a JSON request, and gets one line of JSON in reply:

    {"command": "variants"}
        -> {engine: {precision: [variant, ...]}}
    {"command": "load", "engine": ..., "precision": ..., "variant": ..., "threads": 2}
        -> {"version": ...}
    {"command": "run", "prompts": [[id, ...], ...], "beams": 5, "new_tokens": 200}
        -> {"seconds": ..., "lengths": [...], "token_ids": [[id, ...], ...]}

`run` also takes `penalty` (1.2) and `no_repeat_ngram` (3). A failure replies {"error": ...}.
Engines read some settings once a process, so a worker loads once: start one for each variant.
"""

import hashlib
import json
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar

sys.path.append(str(Path(__file__).resolve().parents[1]))  # SAI is not installed here

from files.output import new_folder

Variants = dict[str, dict[str, dict[str, Any]]]  # precision -> name -> settings


@dataclass(frozen=True)
class Workload:
    prompts: list[list[int]]
    beams: int
    new_tokens: int
    penalty: float = 1.2
    no_repeat_ngram: int = 3


class OpenVINO:
    # Left alone, OpenVINO computes in bf16 where the processor can, and quantises the KV cache.
    EXACT: ClassVar = {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f32"}
    F32: ClassVar = {"INFERENCE_PRECISION_HINT": "f32"}
    PAGED: ClassVar = {"ATTENTION_BACKEND": "PA"}
    SDPA: ClassVar = {"ATTENTION_BACKEND": "SDPA"}
    VARIANTS: ClassVar[Variants] = {
        "fp32": {"paged": PAGED | EXACT, "sdpa": SDPA | EXACT},
        "int8": {
            "paged": PAGED,
            "sdpa": SDPA,
            "paged-f32": PAGED | F32,
            "sdpa-f32": SDPA | F32,
            "paged-f32-kv": PAGED | EXACT,
            "sdpa-f32-kv": SDPA | EXACT,
        },
    }

    @staticmethod
    def convert(llama: Path, out: Path, precision: str) -> None:
        from optimum.intel import OVModelForCausalLM

        OVModelForCausalLM.from_pretrained(
            llama, export=True, compile=False, load_in_8bit=precision == "int8"
        ).save_pretrained(out)

    def __init__(self, folder: Path, settings: dict[str, Any], threads: int) -> None:
        import openvino_genai

        settings = settings | {"INFERENCE_NUM_THREADS": threads}
        if settings["ATTENTION_BACKEND"] == "PA":
            scheduler = openvino_genai.SchedulerConfig()
            scheduler.enable_prefix_caching = False  # or a repeated run would skip its prefill
            scheduler.max_num_batched_tokens = sys.maxsize
            settings["scheduler_config"] = scheduler
        self.pipeline = openvino_genai.LLMPipeline(str(folder), "CPU", **settings)
        self.version = openvino_genai.__version__

    def run(self, work: Workload) -> dict[str, Any]:
        import numpy
        import openvino
        import openvino_genai

        config = openvino_genai.GenerationConfig()
        config.max_new_tokens, config.num_beams = work.new_tokens, work.beams
        config.ignore_eos = True
        if work.beams > 1:  # it has the ban for beams only, and the penalty for greedy only
            config.no_repeat_ngram_size = work.no_repeat_ngram or sys.maxsize
        else:
            config.repetition_penalty = work.penalty
        ids = numpy.array(work.prompts, dtype=numpy.int64)
        mask = numpy.ones_like(ids)
        inputs = openvino_genai.TokenizedInputs(openvino.Tensor(ids), openvino.Tensor(mask))
        start = time.perf_counter()
        result = self.pipeline.generate(inputs, config)
        return timed(time.perf_counter() - start, result.tokens)


class CTranslate2:
    # It chooses MKL on Intel's processors only, although MKL is sometimes faster on AMD's too.
    LIBRARIES: ClassVar = {
        "onednn": {"CT2_USE_MKL": "0"},
        "mkl": {"CT2_USE_MKL": "1", "CT2_PACKED_GEMM": "0"},
        "mkl-packed": {"CT2_USE_MKL": "1", "CT2_PACKED_GEMM": "1"},
    }
    VARIANTS: ClassVar[Variants] = {"fp32": LIBRARIES, "int8": LIBRARIES}

    @staticmethod
    def convert(llama: Path, out: Path, precision: str) -> None:
        from ctranslate2.converters import TransformersConverter

        size = json.loads((llama / "config.json").read_bytes())["vocab_size"]
        numbers = SimpleNamespace(  # a tokenizer that spells each id in digits
            get_vocab=lambda: {str(n): n for n in range(size)},
            unk_token="0",
            bos_token="1",
            eos_token="2",
        )
        converter = TransformersConverter(str(llama))
        converter.load_tokenizer = lambda *_, **__: numbers
        quantization = {"fp32": "float32", "int8": "int8_float32"}[precision]
        converter.convert(str(out), quantization=quantization, force=True)

    def __init__(self, folder: Path, settings: dict[str, Any], threads: int) -> None:
        os.environ.update(settings)
        # Only its converters use these, and torch would bring a second OpenMP runtime.
        sys.modules.update(dict.fromkeys(["torch", "transformers"]))  # type: ignore[arg-type]
        import ctranslate2

        self.generator = ctranslate2.Generator(str(folder), "cpu", intra_threads=threads)
        self.version = ctranslate2.__version__

    def run(self, work: Workload) -> dict[str, Any]:
        prompts = [[str(token) for token in prompt] for prompt in work.prompts]
        start = time.perf_counter()
        results = self.generator.generate_batch(
            prompts,
            beam_size=work.beams,
            min_length=work.new_tokens,
            max_length=work.new_tokens,
            repetition_penalty=work.penalty,
            no_repeat_ngram_size=work.no_repeat_ngram,
            include_prompt_in_result=False,  # also makes it read the prompt in one pass
        )
        return timed(time.perf_counter() - start, [result.sequences_ids[0] for result in results])


class LlamaCpp:
    """Timed by its own llama-batched-bench, which feeds random ids and so spends nothing on
    choosing tokens: a lower bound on its greedy time."""

    VARIANTS: ClassVar[Variants] = {
        precision: {
            f"{name}-{cache}": {"--flash-attn": flash, "-ctk": cache, "-ctv": cache}
            for name, flash in [("plain", "off"), ("flash", "on")]
            for cache in caches
        }
        for precision, caches in [("fp32", ["f32"]), ("int8", ["f32", "f16"])]
    }

    @staticmethod
    def convert(llama: Path, out: Path, precision: str) -> None:
        from transformers import LlamaForCausalLM

        from export.gguf_network import add_network, gguf_writer

        model = LlamaForCausalLM.from_pretrained(llama)
        weights = {name: weight.detach() for name, weight in model.named_parameters()}
        with gguf_writer(out / "model.gguf") as writer:
            add_network(writer, model.config, weights, {"fp32": "f32", "int8": "q8_0"}[precision])
            writer.add_tokenizer_model("none")

    def __init__(self, folder: Path, settings: dict[str, Any], threads: int) -> None:
        self.settings = settings | {"-m": folder / "model.gguf", "-t": threads, "-tb": threads}
        self.version = self._bench("--version").stderr.partition("version: ")[2].split("\n")[0]

    def run(self, work: Workload) -> dict[str, Any]:
        if work.beams > 1:
            raise ValueError("llama.cpp has no beam search")
        rows, length = len(work.prompts), len(work.prompts[0])
        sizes = {"-npl": rows, "-npp": length, "-ntg": work.new_tokens}
        context = max(rows * (length + work.new_tokens), 256)  # its warm-up needs room too
        options = self.settings | sizes | {"-c": context, "--output-format": "jsonl"}
        words = [str(word) for pair in options.items() for word in pair]
        for _ in range(10):  # it sometimes exits before its logging thread has printed the result
            if output := self._bench(*words).stdout.strip():
                break
        result = json.loads(output)
        return {"seconds": result["t"], "lengths": [result["tg"]] * result["pl"], "token_ids": None}

    @staticmethod
    def _bench(*arguments: str) -> subprocess.CompletedProcess[str]:
        command = ["llama-batched-bench", *arguments]
        return subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True
        )


ENGINES: dict[str, Any] = {"openvino": OpenVINO, "ctranslate2": CTranslate2, "llama.cpp": LlamaCpp}


def timed(seconds: float, token_ids: list[list[int]]) -> dict[str, Any]:
    return {"seconds": seconds, "lengths": [len(row) for row in token_ids], "token_ids": token_ids}


@dataclass
class Worker:
    llama: Path
    cache: Path
    engine: Any = None

    def variants(self) -> dict[str, Any]:
        return {
            name: {precision: list(named) for precision, named in engine.VARIANTS.items()}
            for name, engine in ENGINES.items()
        }

    def load(self, engine: str, precision: str, variant: str, threads: int) -> dict[str, Any]:
        if self.engine:
            raise ValueError("a worker loads one engine; start another")
        settings = ENGINES[engine].VARIANTS[precision][variant]
        self.engine = ENGINES[engine](self._converted(engine, precision), settings, threads)
        return {"version": self.engine.version}

    def run(self, **workload: Any) -> dict[str, Any]:
        if not self.engine:
            raise ValueError("load an engine first")
        return self.engine.run(Workload(**workload))

    def _converted(self, engine: str, precision: str) -> Path:
        digest = hashlib.sha256()
        for path in [self.llama / "config.json", *sorted(self.llama.glob("*.safetensors"))]:
            digest.update(path.read_bytes())
        folder = self.cache / f"{engine}-{precision}-{digest.hexdigest()[:12]}"
        if not folder.exists():
            # In another process, so that the timed one never holds torch and its threads.
            spawn = multiprocessing.get_context("spawn")
            with new_folder(folder) as draft, ProcessPoolExecutor(1, spawn) as pool:
                pool.submit(ENGINES[engine].convert, self.llama, draft, precision).result()
        return folder


def wait_until_idle() -> None:
    """Thread pools spin for a while after their work, which would slow the next engine timed."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.02)
        if time.process_time() - used < 0.001:
            return
    raise RuntimeError("the engine keeps using the processor while idle")


def main(llama: str, cache: str) -> None:
    os.environ["CI"] = "true"  # turns OpenVINO's telemetry off
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what the engines print must not mix with the replies
    worker = Worker(Path(llama), Path(cache))
    for line in sys.stdin:
        try:
            request = json.loads(line)
            reply = getattr(worker, request.pop("command"))(**request)
            wait_until_idle()
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
