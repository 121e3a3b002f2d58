"""Whole processes against the clock: each feature and interface, on a small and a large input.

    python benchmarks/commands.py SQUAD.jsonl [NAME...]

The file has rows in SQuAD's layout (`context`, `question`, `answers`), such as XQuAD's Vietnamese.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import sai
from sai.accents import strip_accents
from sai.files.text import read_json_lines

ASKED = "questions = open('questions.txt', encoding='utf-8').read().splitlines()\n"
PYTHON = ASKED + "import sai; model, tokenizer = sai.load(); model.generate(questions, tokenizer)"
PIPELINE = f"""{ASKED}
from transformers import pipeline
generator = pipeline("text-generation", {str(sai.STARTER)!r}, trust_remote_code=True)
chats = [[dict(role="user", content=question)] for question in questions]
generator(chats, batch_size=16, max_new_tokens=200, num_beams=5, repetition_penalty=1.2,
          no_repeat_ngram_size=3)
"""
SERVER = f"""{ASKED}
import json, re, subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.request import Request, urlopen
with subprocess.Popen(["sai", "serve", "--port", "0"], stdout=subprocess.PIPE, text=True) as server:
    url = re.search(r"\\S+/v1", server.stdout.readline())[0] + "/chat/completions"
    def ask(question):
        body = json.dumps(dict(messages=[dict(role="user", content=question)])).encode()
        return urlopen(Request(url, body, {{"Content-Type": "application/json"}})).read()
    try:
        list(ThreadPoolExecutor(16).map(ask, questions))
    finally:
        server.terminate()
"""
# Name: the command, and the numbers of rows to give it.
CASES = {
    "help": ("sai --help", [1]),
    "generate": ("sai generate --input questions.txt", [1, 200]),
    "python": ('python -c "$PYTHON"', [1, 200]),
    "pipeline": ('python -c "$PIPELINE"', [1, 200]),
    "serve": ('python -c "$SERVER"', [1, 200]),
    "chat": ("sai chat < questions.txt", [1, 50]),
    "accents": ("sai accents --input bare.txt", [1, 25]),
    "eval": ("sai eval paragraphs.jsonl", [1, 200]),
    "tokenizer": ("sai tokenizer paragraphs.jsonl --vocab-size 2000 --out out", [200]),
    "finetune": ("sai finetune answers.jsonl --out out", [5, 200]),
    "hub": ("sai export --out out", [1]),
    "llama": ("sai export --format llama --out out", [1]),
    "gguf": ("sai export --format gguf --out out.gguf", [1]),
    "push": ("sai push starter --dry-run", [1]),
}


def write_inputs(folder, rows, count):
    paragraphs = list(dict.fromkeys(row["context"] for row in rows))[:count]
    pairs = [{"question": row["question"], "answer": row["answers"][0]["text"]} for row in rows]
    files = {
        "questions.txt": [row["question"] for row in rows[:count]],
        "bare.txt": map(strip_accents, paragraphs),
        "paragraphs.jsonl": [json.dumps({"text": text}) for text in paragraphs],
        "answers.jsonl": map(json.dumps, pairs[:count]),
    }
    for name, lines in files.items():
        Path(folder, name).write_text("\n".join(lines), encoding="utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows")
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(CASES)}")
    arguments = parser.parse_args()
    rows = [row for _, row in read_json_lines(arguments.rows)]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "PYTHON": PYTHON, "PIPELINE": PIPELINE, "SERVER": SERVER}
    for name in arguments.names or CASES:
        command, counts = CASES[name]
        for count in counts:
            with tempfile.TemporaryDirectory() as folder:
                write_inputs(folder, rows, count)
                start = time.perf_counter()
                done = subprocess.run(command, shell=True, cwd=folder, env=env, capture_output=True)
                if done.returncode:
                    sys.exit(done.stderr.decode())
                print(f"{name:10} {count:4} rows {time.perf_counter() - start:6.1f} s", flush=True)


if __name__ == "__main__":
    main()
