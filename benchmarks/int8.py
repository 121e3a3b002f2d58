"""What int8 costs in bits per byte, measured through the decoder as `generate` uses it.

python benchmarks/int8.py DOCUMENTS.jsonl [LLAMA_MODEL]    (by default, the starter)
"""

import math
import sys
from contextlib import closing
from itertools import islice

import numpy as np
from transformers import AutoModelForCausalLM, AutoTokenizer

import sai
from sai.decoder import Decoder
from sai.export.llama import from_llama
from sai.files.text import read_json_lines
from sai.search_rules import log_sum_exp

PASSAGES, TOKENS = 32, 256


def bits(model, ids):
    """Of every token but the first, each read after those before it."""
    nats, rows = 0.0, np.arange(len(ids))
    with closing(Decoder(model, ids[:, :1].tolist(), 1, TOKENS)) as decoder:
        logits = decoder.start()[:, 0]
        for tokens in ids.T[1:]:
            nats += float((log_sum_exp(logits)[:, 0] - logits[rows, tokens]).sum())
            logits = decoder.step(tokens[:, None], np.zeros((len(ids), 1), int))[:, 0]
    return nats / math.log(2)


def main(path, name=None):
    if name:
        model = from_llama(AutoModelForCausalLM.from_pretrained(name, dtype="float32"))
        tokenizer = AutoTokenizer.from_pretrained(name)
    else:
        model, tokenizer = sai.load(device="cpu")
    documents = (tokenizer.encode(row["text"][:4000]) for _, row in read_json_lines(path))
    ids = np.array(list(islice((d[:TOKENS] for d in documents if len(d) >= TOKENS), PASSAGES)))
    size = sum(len(tokenizer.decode(row[1:]).encode()) for row in ids)
    exact = bits(model, ids) / size
    rounded = bits(model.quantize("int8"), ids) / size
    print(f"fp32 {exact:.4f}, int8 {rounded:.4f} bits per byte: {rounded / exact - 1:+.2%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
