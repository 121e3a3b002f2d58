"""The engine, turn by turn and with no thread. The oracle is `generate` on each prompt alone."""

import itertools
import random
import threading

import pytest
import torch
from axk2_models import tiny_axk2
from live_server import wait_until
from models import tiny_model

from sai import decoder
from sai.generate import TextSearch, fit_prompt
from sai.search_options import SearchOptions
from sai.serving import batches
from sai.serving.batches import SearchBatch
from sai.serving.engine import MAX_RUNNING_BEAMS, Engine
from sai.serving.jobs import CallJob, SearchJob, SteppedJob


@pytest.fixture(autouse=True)
def no_thread(monkeypatch):
    monkeypatch.setattr(Engine, "_work", lambda _: None)


class Client:
    def __init__(self, engine, tokenizer, question="xin chào", **settings):
        self.question, self.settings, self.events = question, settings, []
        options = SearchOptions(**settings)
        ids = fit_prompt(engine.model, question, tokenizer, options)
        search = TextSearch(engine.model, tokenizer, [ids], options)
        fields = {"prompt": ids, "search": search, "streams": True, "beams": options.beams}
        self.job = submit(engine, SearchJob, self.events, **fields)


def submit(engine, kind, events, **fields):
    job = kind(report=events.append, abandoned=threading.Event(), **fields)
    engine.submit(job)
    return job


def turns(engine, count=10_000):
    for _ in range(count):
        if engine.waiting or engine.running:
            engine.take_turn()


def quantized():
    return tiny_model().quantize("int8")


def axk2():
    return tiny_axk2(vocab_size=10_000)


def on_plain_torch():
    """A hook turns the kernels off; and unwritten slots hold NaN, as stray memory may."""
    model = tiny_model()
    model.norm.register_forward_hook(lambda *_: None)
    init_cache = model.init_cache

    def poisoned(*arguments):
        buffer = init_cache(*arguments)
        for part in buffer.parts:
            part.fill_(torch.nan)
        return buffer

    model.init_cache = poisoned
    return model


@pytest.mark.parametrize("build", [tiny_model, on_plain_torch, quantized, axk2])
def test_jobs_that_come_and_go_get_the_answers_that_they_get_alone(build, tokenizer, monkeypatch):
    monkeypatch.setattr(decoder, "SPARE_SLOTS", 4)  # so that the buffer must grow
    monkeypatch.setattr(batches, "SHORT_TOKENS", 32)  # so that batches part by length
    model, rng, clients = build(), random.Random(0), []
    engine = Engine(model)
    extras = [{}, {"penalty": 3}, {"stop": "ng"}, {"temperature": 1}, {"top_k": 2}]
    for seed in range(30):
        question = " ".join(rng.choices(["hà", "nội", "1945", "là"], k=rng.choice([1, 4, 60])))
        settings = {"beam_size": rng.choice([1, 3, 3]), "max_new_tokens": rng.randint(1, 30)}
        settings |= rng.choice(extras) | {"seed": seed}
        clients.append(Client(engine, tokenizer, question, **settings))
        turns(engine, rng.choice([0, 1, 2, 6]))
        if seed % 5 == 4:
            clients.pop(-2).job.abandoned.set()
    turns(engine)

    for client in clients:
        alone = model.generate(client.question, tokenizer, details=True, **client.settings)
        *pieces, answer = client.events
        assert [each.token_ids for each in answer.best] == [each.token_ids for each in alone.best]
        assert answer.score == pytest.approx(alone.score, abs=1e-4)
        assert "".join(pieces) == answer.text == alone.text


def test_requests_with_different_options_share_their_steps(model, tokenizer):
    engine = Engine(model)
    for index in range(8):
        Client(engine, tokenizer, max_new_tokens=20 - index, min_new_tokens=9, penalty=1 + index)
    turns(engine)
    assert engine.steps == 20


@pytest.mark.parametrize("beams", [1, 5])
def test_a_short_request_does_not_wait_for_a_long_one(model, tokenizer, beams):
    engine = Engine(model)
    long = Client(engine, tokenizer, min_new_tokens=200)
    turns(engine, 5)
    short = Client(engine, tokenizer, max_new_tokens=3, beam_size=beams)
    turns(engine, 3)
    assert short.job.done
    assert not long.job.done


def test_jobs_past_the_limit_wait_and_abandoned_ones_never_start(model, tokenizer):
    engine, beams = Engine(model), MAX_RUNNING_BEAMS // 2
    first, _, third, fourth = (Client(engine, tokenizer, beam_size=beams) for _ in range(4))
    turns(engine, 4)
    assert (len(engine.running), engine.waiting) == (2, 2)
    first.job.abandoned.set()
    third.job.abandoned.set()
    steps_of_first = first.job.length
    turns(engine, 2)
    assert (first.job.length, third.events) == (steps_of_first, [])
    assert fourth.job in engine.running


def test_long_stepped_jobs_keep_no_other_kind_waiting(model, tokenizer):
    engine, calls = Engine(model), []
    for _ in range(20):
        submit(engine, SteppedJob, [], steps=(None for _ in itertools.count()))
    turns(engine, 20)
    chat = Client(engine, tokenizer, max_new_tokens=3)
    submit(engine, CallJob, calls, call=lambda: 7)
    turns(engine, 3)
    assert (chat.job.done, calls) == (True, [7])
    assert len(engine.running) == SteppedJob.most_running


@pytest.mark.parametrize(
    ("question", "steps"), [("xin " * 1900, 1), ("xin " * 480, 50)], ids=["prompt", "answer"]
)
def test_short_prompts_do_not_each_get_the_room_of_a_long_search(
    model, tokenizer, monkeypatch, question, steps
):
    sizes, init_cache = [], model.init_cache

    def counting(prompts, slots, dtype):
        sizes.append((prompts, slots))
        return init_cache(prompts, slots, dtype)

    monkeypatch.setattr(model, "init_cache", counting)
    engine, settings = Engine(model), {"beam_size": 1, "max_new_tokens": 99, "min_new_tokens": 99}
    long = Client(engine, tokenizer, question, **settings)
    turns(engine, steps)
    for _ in range(31):
        Client(engine, tokenizer, **settings)
    turns(engine, 31)
    assert len(engine.running) == 32
    assert max(slots for prompts, slots in sizes if prompts > 2) < long.job.length


def test_a_failure_to_close_is_logged_and_the_engine_goes_on(model, tokenizer, monkeypatch, caplog):
    monkeypatch.undo()  # This is the one test that needs the engine's thread.
    monkeypatch.setattr(SearchBatch, "close", lambda _: 1 / 0)
    engine = Engine(model)
    for count in (1, 2):
        client = Client(engine, tokenizer, max_new_tokens=4)
        wait_until(lambda count=count: caplog.text.count("could not be closed") == count)
        assert client.events[-1].text == model.generate("xin chào", tokenizer, max_new_tokens=4)


@pytest.mark.parametrize("stage", ["add", "step"])
def test_a_failure_is_reported_and_the_engine_goes_on(model, tokenizer, monkeypatch, stage):
    engine = Engine(model)
    with monkeypatch.context() as patch:
        patch.setattr(SearchBatch, stage, lambda *_: 1 / 0)
        failed = Client(engine, tokenizer)
        turns(engine)
    assert isinstance(failed.events[-1], ZeroDivisionError)
    later = Client(engine, tokenizer, max_new_tokens=4)
    turns(engine)
    assert later.events[-1].text == model.generate("xin chào", tokenizer, max_new_tokens=4)


def test_one_job_that_fails_spoils_none_of_its_batch(model, tokenizer):
    def inverse(number):
        yield
        return 1 / number

    engine, inverses = Engine(model), []
    bad, good = (Client(engine, tokenizer, max_new_tokens=4) for _ in range(2))
    for number in (0, 4):
        submit(engine, SteppedJob, inverses, steps=inverse(number))
    turns(engine, 2)
    bad.job.search.new_text = lambda _: 1 / 0
    turns(engine)
    assert isinstance(bad.events[-1], ZeroDivisionError)
    assert good.events[-1].text == model.generate("xin chào", tokenizer, max_new_tokens=4)
    assert isinstance(inverses[0], ZeroDivisionError)
    assert inverses[1:] == [0.25]
