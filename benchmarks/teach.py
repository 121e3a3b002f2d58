"""How well taught bots answer, beside TF-IDF and multilingual MiniLM; or how long they take.

    python benchmarks/teach.py [FAQ...] [--massive FILE] [--model M] [--device D] [--no-minilm]
    python benchmarks/teach.py --time [--model M] [--device D]

FAQ is a name in faqs/; the default is those that nothing was tuned on. FILE holds MASSIVE's vi-VN
rows as JSON Lines with `split`, `intent` and `text`. It needs scikit-learn, and downloads MiniLM.
docs/teach.md explains the columns.
"""

import argparse
import csv
import random
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from teach_sets import REPORTED, TUNING, UNCOVERED, carelessly_typed, read_faq, read_massive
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
        for start in range(0, len(texts), 32):
            batch = tokenizer(texts[start : start + 32], padding=True, return_tensors="pt")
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


def ask(bot, questions):
    row_of = {row.answer: number for number, row in enumerate(questions.rows)}
    replies = list(bot.replies(questions.texts))
    chosen = np.array([row_of[reply.candidates[0].answer] for reply in replies])
    return chosen, np.array([reply.kind == "answer" for reply in replies]), replies


def with_hindsight(right, scores):
    """What is answered at the lowest threshold that leaves 9 answers in 10 right."""
    for threshold in np.sort(scores):
        if right[scores >= threshold].mean() >= 0.9:
            return scores >= threshold
    return np.zeros_like(right)


def show(name, method, truth, chosen, answered):
    right, covered = chosen == truth, (truth != UNCOVERED).sum()
    print(
        f"{name:12}{method:22}{right.sum() / covered:13.1%}"
        f"{(right & answered).sum() / covered:17.1%}"
        f"{(answered & ~right).sum():8} of {answered.sum()}",
        flush=True,
    )


def compare(name, questions, baselines, options):
    truth = np.array(questions.truth)
    for method, (similarities, with_answers) in baselines.items():
        chosen, scores = nearest(similarities, questions, with_answers)
        show(name, method, truth, chosen, with_hindsight(chosen == truth, scores))
    bot = teach_rows(questions.rows, options.model, device=options.device)
    chosen, answered, replies = ask(bot, questions)
    show(name, f"SAI, threshold {bot.faq.threshold:.2f}", truth, chosen, answered)
    helped = sum(
        reply.text == questions.rows[row].answer
        or bool(set(reply.suggestions) & set(questions.rows[row].questions))
        for reply, row in zip(replies, truth, strict=True)
        if row != UNCOVERED
    )
    print(
        f"{'':12}answered rightly or among the suggestions: {helped} of {sum(truth != UNCOVERED)};"
        f" uncovered but answered: {sum(answered[truth == UNCOVERED])} of {sum(truth == UNCOVERED)}"
    )
    return bot


def measure_accuracy(options):
    baselines = {"TF-IDF": (tfidf, False)} | (
        {} if options.no_minilm else {"MiniLM": (load_minilm(), False)}
    )
    print(f"{'':34}{'first choice':>13}{'answered rightly':>17}{'wrong answers':>15}")
    for name in options.faqs or REPORTED:
        questions = read_faq(name)
        bot = compare(name, questions, baselines | {"TF-IDF with answers": (tfidf, True)}, options)
        careless = carelessly_typed(questions.rows)
        show(name, "SAI, careless typing", np.array(careless.truth), *ask(bot, careless)[:2])
    for seed in range(options.draws) if options.massive else ():
        compare(f"MASSIVE {seed}", read_massive(options.massive, "dev", seed), baselines, options)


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
    parser.add_argument("--draws", type=int, default=3, help="of MASSIVE's five wordings")
    parser.add_argument("--model")
    parser.add_argument("--device")
    parser.add_argument("--no-minilm", action="store_true")
    parser.add_argument("--time", action="store_true")
    arguments = parser.parse_args()
    (measure_time if arguments.time else measure_accuracy)(arguments)
