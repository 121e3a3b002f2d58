"""Fit the weights of a bot's evidence, which teaching/calibration.py holds.

    python benchmarks/teach_weights.py MASSIVE_FILE [--model M] [--device D]

It uses only the tuning FAQs and MASSIVE's train split.
"""

import argparse
import random
from dataclasses import replace

import torch
from teach_sets import TUNING, carelessly_typed, read_faq, read_massive
from torch.nn import functional as F

from sai.faq import EVIDENCE
from sai.faq_matcher import SHORTLIST
from sai.teaching import teach_rows
from sai.teaching.tuning import default_steps, tune

# The tuning FAQs and the list of topics have one author, so the list fits them better than it will
# fit a user's FAQ. With a part of it forgotten, the weights do not come to trust it too much.
TOPICS_FORGOTTEN = 0.35
MASSIVE_QUESTIONS = 400
DECAY = 0.05


def teach_forgetfully(rows, options, seed):
    bot = teach_rows(rows, options.model, threshold=1, steps=0, device=options.device)
    chance, lexicon = random.Random(seed), bot.faq.lexicon
    topics = {k: v for k, v in lexicon["topics"].items() if chance.random() > TOPICS_FORGOTTEN}
    bot.use_faq(replace(bot.faq, lexicon=lexicon | {"topics": topics}), bot.own_tokenizer)
    tune(bot, default_steps(sum(len(row.questions) for row in rows)))
    return bot


def examples(bot, questions, importance):
    """The evidence for each question's shortlist, and the place of the right row in that list."""
    texts = questions.texts[:MASSIVE_QUESTIONS]
    for (meaning, similarity), row in zip(bot.read(texts), questions.truth, strict=False):
        matches = bot.matcher.shortlist(meaning, similarity)
        place = next((at for at, match in enumerate(matches) if match.row == row), SHORTLIST)
        yield [[match.evidence[name] for name in EVIDENCE] for match in matches], place, importance


def gather(options):
    for seed, name in enumerate(TUNING):
        questions = read_faq(name)
        bot = teach_forgetfully(questions.rows, options, seed)
        yield from examples(bot, questions, 1.0)
        yield from examples(bot, carelessly_typed(questions.rows), 0.3)
    questions = read_massive(options.massive, "train", seed=100, left_out=10)
    yield from examples(teach_forgetfully(questions.rows, options, 0), questions, 0.3)


def fit(found):
    evidence, places, importance = map(torch.tensor, zip(*found, strict=True))
    weights = torch.zeros(len(EVIDENCE) + 1, requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=200, line_search_fn="strong_wolfe")

    def loss():
        optimizer.zero_grad()
        logits = F.pad(evidence @ weights[:-1] - weights[-1], (0, 1))
        total = F.cross_entropy(logits, places, reduction="none") @ importance
        total = total + DECAY * weights[:-1].square().sum()
        total.backward()
        return total

    optimizer.step(loss)
    return {
        name: round(w, 1) for name, w in zip([*EVIDENCE, "none"], weights.tolist(), strict=True)
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("massive")
    parser.add_argument("--model")
    parser.add_argument("--device")
    print(fit(gather(parser.parse_args())))
