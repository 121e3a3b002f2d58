"""How well taught bots answer, beside TF-IDF and multilingual MiniLM; or how long they take.

    python benchmarks/teach.py [FAQ...] [--massive FILE] [--model M] [--device D] [--no-minilm]
    python benchmarks/teach.py --time [--model M] [--device D]

FAQ is a name in faqs/; the default is those that nothing was tuned on. FILE holds MASSIVE's vi-VN
rows as JSON Lines with `split`, `intent` and `text`. It needs scikit-learn, and downloads MiniLM.
It prints the tables of docs/teach.md, which explains them.
"""

import argparse
import csv
import random
import subprocess
import sys
import time
from collections import Counter, defaultdict
from itertools import batched
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from teach_sets import (
    REPORTED,
    TUNING,
    UNCOVERED,
    as_taught,
    carelessly_typed,
    read_faq,
    read_massive,
)
from transformers import AutoModel, AutoTokenizer

import sai
from sai.faq_spelling import strip_accents
from sai.teaching import teach_rows

MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def tfidf(taught, asked):
    vectorizer = TfidfVectorizer(analyzer="char", ngram_range=(2, 4), sublinear_tf=True)
    vectors = vectorizer.fit_transform(map(strip_accents, taught))
    return (vectorizer.transform(map(strip_accents, asked)) @ vectors.T).toarray()


def load_minilm():
    tokenizer, model = AutoTokenizer.from_pretrained(MINILM), AutoModel.from_pretrained(MINILM)

    @torch.no_grad()
    def embed(texts):
        sums = []
        for some in batched(texts, 16, strict=False):
            batch = tokenizer(list(some), padding=True, return_tensors="pt")
            sums.append((model(**batch).last_hidden_state * batch.attention_mask[..., None]).sum(1))
        return torch.nn.functional.normalize(torch.cat(sums)).numpy()

    return lambda taught, asked: embed(asked) @ embed(taught).T


def nearest(similarities, questions, with_answers=False):
    """The row of the nearest taught text, and how near that is."""
    taught = [
        (f"{text} {row.answer}" if with_answers else text, number)
        for number, row in enumerate(questions.rows)
        for text in row.questions
    ]
    texts, rows = map(list, zip(*taught, strict=True))
    scores = similarities(texts, questions.texts)
    return np.array(rows)[scores.argmax(1)], scores.max(1)


def with_hindsight(right, scores):
    """What is answered at the lowest threshold that leaves 9 answers in 10 right."""
    for threshold in np.sort(scores):
        if right[scores >= threshold].mean() >= 0.9:
            return scores >= threshold
    return np.zeros_like(right)


def count(questions, chosen, answered):
    truth = np.array(questions.truth)
    right = chosen == truth
    return Counter(
        covered=(truth != UNCOVERED).sum(),
        first=right.sum(),
        right=(right & answered).sum(),
        answered=answered.sum(),
    )


def count_baseline(questions, chosen, scores):
    return count(questions, chosen, with_hindsight(chosen == np.array(questions.truth), scores))


def count_bot(bot, questions):
    row_of = {row.answer: number for number, row in enumerate(questions.rows)}
    replies = list(bot.replies(questions.texts))
    rankings = [[row_of[each.answer] for each in reply.candidates] for reply in replies]
    answered = np.array([reply.kind == "answer" for reply in replies])
    counts = count(questions, np.array([rows[0] for rows in rankings]), answered)
    for reply, rows, row in zip(replies, rankings, questions.truth, strict=True):
        counts["suggested"] += row in rows[: len(reply.suggestions)]
        counts[reply.kind] += row == UNCOVERED
    return counts


def compare(questions, baselines, options):
    """The bot, and the counts of each method."""
    counts = {
        method: count_baseline(questions, *nearest(similarities, questions, with_answers))
        for method, (similarities, with_answers) in baselines.items()
    }
    bot = teach_rows(questions.rows, options.model, device=options.device)
    network = np.stack([similarity for _, similarity in bot.read(questions.texts)])
    counts["SAI's network alone"] = count_baseline(questions, network.argmax(1), network.max(1))
    return bot, counts | {"SAI": count_bot(bot, questions)}


def show(label, counts):
    covered, answered, right = counts["covered"], counts["answered"], counts["right"]
    shares = counts["first"] / covered, right / covered, 1 - right / answered if answered else 0
    print(label, *(f"{share:.1%}" for share in shares), sep=" | ", end=" |\n", flush=True)


def measure_accuracy(options):
    baselines = {"TF-IDF": (tfidf, False), "TF-IDF with the answers": (tfidf, True)}
    if not options.no_minilm:
        baselines["MiniLM"] = load_minilm(), False
    print("| Method | First choice right | Answered rightly | Answers that are wrong |")
    totals = defaultdict(Counter)
    for name in options.faqs or REPORTED:
        questions = read_faq(name)
        bot, counts = compare(questions, baselines, options)
        show(f"| SAI, `{name}` (threshold {bot.faq.threshold:.2f})", counts["SAI"])
        counts["Taught questions"] = count_bot(bot, as_taught(questions.rows))
        counts["Taught questions, carelessly"] = count_bot(bot, carelessly_typed(questions.rows))
        for method, each in counts.items():
            totals[method].update(each)
    for seed in range(options.draws) if options.massive else ():
        _, counts = compare(read_massive(options.massive, "dev", seed), baselines, options)
        for method, each in counts.items():
            totals[f"MASSIVE: {method}"].update(each)
    for method, counts in totals.items():
        show(f"| {method}", counts)
    print(
        "Of {covered} covered questions, {right} are answered rightly, and {suggested} more get "
        "their row as a suggestion. Of the uncovered ones, {answer} are answered, {suggestions} "
        "get suggestions and {refusal} are refused.".format_map(totals["SAI"])
    )


def measure_time(options):
    """The whole command, imports included. The large FAQ asks the small ones of many places."""
    small = [row for name in (*TUNING, *REPORTED) for row in read_faq(name).rows]
    chance = random.Random(0)
    large = {
        f"{row.questions[0]} Ở chi nhánh {place}": f"{row.answer} (chi nhánh {place})"
        for place in range(1000)
        for row in chance.sample(small, 3)
    }
    tables = [[(row.questions[0], row.answer) for row in small[:50]], [*large.items()][:2000]]
    for table in tables:
        with TemporaryDirectory() as folder:
            faq, out = Path(folder, "faq.csv"), Path(folder, "bot")
            with faq.open("w", encoding="utf-8", newline="") as file:
                csv.writer(file).writerows([("question", "answer"), *table])
            given = {"--out": out, "--model": options.model, "--device": options.device}
            words = [str(word) for pair in given.items() if pair[1] for word in pair]
            program = "import sys; from sai.cli import main; sys.exit(main())"
            start = time.perf_counter()
            command = [sys.executable, "-c", program, "teach", faq, *words]
            subprocess.run(command, check=True, capture_output=True)
            taught = time.perf_counter() - start
            bot, _ = sai.load(out, options.device)
            times = []
            for text in read_faq(TUNING[0]).texts:
                start = time.perf_counter()
                bot.reply(text)
                times.append(1000 * (time.perf_counter() - start))
        print(
            f"{len(table):,} rows: taught in {taught:.0f} s; a reply takes {median(times):.1f} ms, "
            f"and 19 in 20 at most {np.quantile(times, 0.95):.1f} ms"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("faqs", nargs="*")
    parser.add_argument("--massive")
    parser.add_argument("--draws", type=int, default=2, help="of MASSIVE's five wordings")
    parser.add_argument("--model")
    parser.add_argument("--device")
    parser.add_argument("--no-minilm", action="store_true")
    parser.add_argument("--time", action="store_true")
    arguments = parser.parse_args()
    (measure_time if arguments.time else measure_accuracy)(arguments)
