"""The search alone, on scripted models."""

import math
import random
from collections import Counter
from contextlib import closing

import numpy as np
import oracle
import pytest
import torch
from scripted import ScriptedModel, random_script

from sai.decoder import Decoder
from sai.search import Rules, Search
from sai.search_options import SearchOptions
from sai.search_rules import take_largest

RULES = {"stop_ids": oracle.STOP_IDS, "never_ids": oracle.NEVER_IDS}


def search(model, prompts, rules=RULES, **options):
    return Search(model, prompts, SearchOptions(**options), Rules(**rules)).run()


@pytest.mark.parametrize("seed", range(60))
def test_a_batch_finds_what_the_oracle_finds_for_each_prompt(seed):
    pick = random.Random(seed).choice
    vocabulary, context = pick([7, 9, 30, 400]), pick([16, 64])
    options = {
        "max_new_tokens": pick([4, 12, 30]),
        "min_new_tokens": pick([0, 0, 4]),
        "beam_size": pick([1, 2, 3, 5, 9]),
        "penalty": pick([1.0, 1.2, 0.8]),
        "no_repeat_ngram": pick([0, 1, 2, 3]),
        "length_penalty": pick([1.0, 1.0, 0.0, 2.0]),
        "early_stop": pick([False, True]),
        "patience": pick([1, 3, 30]),
        "frequency_penalty": pick([0, 0, 0.7, -0.3]),
        "presence_penalty": pick([0, 0, 1.5, -0.5]),
    }
    exempt = {5, pick([5, 6])}
    script = random_script(vocabulary, seed, memory=8)
    prompts = [[pick(range(vocabulary)) for _ in range(pick(range(1, 15)))] for _ in range(3)]
    rules = RULES | {"exempt": lambda ids: np.isin(ids, list(exempt))}
    found = search(ScriptedModel(script, vocabulary, context), prompts, rules, **options)
    for prompt, best in zip(prompts, found, strict=True):
        ids, score = oracle.beam_search(script, prompt, context, exempt, **options)
        assert best[0].ids == ids
        assert best[0].score == pytest.approx(score, abs=1e-4)


@pytest.mark.parametrize("prompt_length", [1, 40])
def test_six_tokens_at_minus_2_4_beat_two_at_minus_1(prompt_length):
    paths = {(): {5: -0.9, 6: -0.9}, (5,): {2: -0.1}, (6,) * 5: {2: -0.3}}
    paths |= {(6,) * n: {6: -0.3} for n in range(1, 5)}

    def script(ids):
        chances = {t: math.exp(p) for t, p in paths.get(tuple(ids[prompt_length:]), {}).items()}
        chances[0] = 1 - sum(chances.values())  # the rest goes to an id that is never generated
        return torch.tensor([chances.get(token, 0.0) for token in range(8)]).log()

    model = ScriptedModel(script, 8)
    (best,) = search(model, [[7] * prompt_length], penalty=1, no_repeat_ngram=0)
    assert [each.ids for each in best] == [[6, 6, 6, 6, 6, 2], [5, 2]]
    assert [each.score for each in best] == pytest.approx([-0.4, -0.5])


@pytest.mark.parametrize("beams", [1, 5, 20])
@pytest.mark.parametrize("sampling", [{}, {"temperature": 1.0, "top_p": 0.9}])
def test_running_out_of_tokens_stops_cleanly(beams, sampling):
    model = ScriptedModel(random_script(8, seed=1), 8)
    options = {"max_new_tokens": 20, "min_new_tokens": 20, "no_repeat_ngram": 1}
    (best,) = search(model, [[1]], beam_size=beams, **options, **sampling)
    assert best
    for ids, score, _ in best:
        assert sorted(ids) == [5, 6, 7]
        assert math.isfinite(score)


def test_exempt_tokens_cannot_loop_for_ever():
    model = ScriptedModel(lambda ids: torch.tensor([0, 0, 1, 0, 0, 50.0]), 6)
    rules = RULES | {"exempt": lambda ids: ids == 5}
    assert search(model, [[1]], rules, beam_size=1)[0][0].ids == [5] * 12 + [2]


@pytest.mark.parametrize(
    ("options", "chances"),
    [
        ({"temperature": 1.0}, [0.5, 0.3, 0.15, 0.05]),
        ({"temperature": 0.5}, [0.25, 0.09, 0.0225, 0.0025]),
        ({"top_k": 2}, [0.5, 0.3, 0, 0]),
        ({"top_p": 0.9}, [0.5, 0.3, 0.15, 0]),
        ({"top_k": 3, "top_p": 0.82}, [0.5, 0.3, 0, 0]),
    ],
)
def test_sampling_follows_the_distribution(options, chances):
    logits = torch.tensor([0.5, 0.3, 0.15, 0.05]).log()
    torch.manual_seed(0)
    model = ScriptedModel(lambda ids: logits, 4)
    found = search(model, [[0]] * 1500, {}, max_new_tokens=1, **options)
    counts = Counter(best[0].ids[0] for best in found)
    for token, chance in enumerate(chances):
        assert counts[token] / 1500 == pytest.approx(chance / sum(chances), abs=0.04 * bool(chance))


def test_a_seed_gives_a_prompt_the_same_sample_in_any_batch():
    model = ScriptedModel(random_script(40, seed=2), 40)
    options = {"temperature": 1.0, "max_new_tokens": 12}
    prompts = [[5], [6, 7, 8], [9, 9]]
    together = search(model, prompts, seed=7, **options)
    assert together == [search(model, [prompt], seed=7, **options)[0] for prompt in prompts]
    assert together != search(model, prompts, seed=8, **options)


@pytest.mark.parametrize("seed", range(8))
def test_settled_ids_only_grow_and_end_as_the_answer(seed):
    model = ScriptedModel(random_script(12, seed), 12)
    running = Search(model, [[5, 6]], SearchOptions(25, beam_size=3), Rules(**RULES))
    seen = [running.settled(0) for _ in running]
    assert all(later[: len(ids)] == ids for ids, later in zip(seen, seen[1:], strict=False))  # noqa: RUF007
    assert seen[-1] == running.results[0][0].ids


def test_a_search_stepped_from_outside_finds_the_same():
    model, prompt = ScriptedModel(random_script(40, seed=4), 40), [5, 6, 7]
    running = Search(model, [prompt], SearchOptions(12, beam_size=3), Rules(**RULES))
    with closing(Decoder(model)) as decoder:
        decoder.add(prompt[:-1])
        step = running.first_step()
        while not running.done:
            step = running.advance(decoder.step(*step))
    assert [running.results[0]] == search(model, [prompt], max_new_tokens=12, beam_size=3)


def test_a_concluded_prompt_costs_nothing_more():
    asked = []
    script = random_script(40, seed=3)
    model = ScriptedModel(lambda ids: asked.append(ids[0]) or script(ids), 40)
    options = SearchOptions(10, beam_size=1, min_new_tokens=10)
    running = Search(model, [[5, 5], [6]], options, Rules(**RULES))
    for _ in running:
        running.conclude(0)
    assert Counter(asked) == {5: 1, 6: 10}


def test_broken_logits_are_an_error():
    with pytest.raises(ValueError, match="not finite"):
        search(ScriptedModel(lambda ids: torch.full((8,), math.nan), 8), [[1]])


@pytest.mark.parametrize("seed", range(20))
def test_largest_agrees_with_sorting(seed):
    generator = np.random.default_rng(seed)
    values = generator.normal(size=(3, generator.integers(1, 3000))).astype(np.float32)
    values[generator.random(values.shape) < generator.choice([0, 0.999])] = -np.inf
    count = int(generator.integers(1, 20))
    for row, ids, found in zip(
        values, *map(np.ndarray.tolist, take_largest(values.copy(), count)), strict=True
    ):
        assert sorted(found) == np.sort(row)[-count:].tolist() or len(row) < count
        pairs = [(token, value) for token, value in zip(ids, found, strict=True) if value > -np.inf]
        assert len(dict(pairs)) == len(pairs) == min(count, np.isfinite(row).sum())
        assert all(row[token] == value for token, value in pairs)
