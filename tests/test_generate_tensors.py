"""Tensors in, tensors out, against Transformers on the same weights."""

import pytest
import torch
from models import tiny_model
from transformers import GenerationConfig, MaxLengthCriteria, StoppingCriteriaList

from sai.export.llama import to_llama

IDS = torch.tensor([[1, 9, 8, 9, 8, 7], [1, 5, 6, 7, 5, 6]])
RAGGED = torch.tensor([[0, 0, 0, 0, 1, 9], [1, 5, 6, 7, 5, 6]])


@pytest.fixture(scope="module")
def model():
    return tiny_model(vocab_size=24, seed=4)


@pytest.fixture(scope="module")
def llama(model):
    return to_llama(model)


@pytest.mark.usefixtures("operators")
@pytest.mark.parametrize(
    ("ids", "options"),
    [
        (IDS, {}),
        (RAGGED, {"max_length": 15}),
        (RAGGED, {"max_new_tokens": 9, "attention_mask": (RAGGED != 0).long()}),
        (IDS, {"max_new_tokens": 30, "repetition_penalty": 1.5}),
        (IDS, {"max_new_tokens": 30, "no_repeat_ngram_size": 2}),
        (IDS, {"max_new_tokens": 30, "no_repeat_ngram_size": 1, "eos_token_id": [2, 11, 12]}),
        (IDS, {"max_new_tokens": 9, "min_new_tokens": 4, "eos_token_id": list(range(2, 20))}),
        (IDS, {"max_new_tokens": 9, "min_length": 9, "eos_token_id": list(range(2, 20))}),
        (IDS, {"generation_config": GenerationConfig(max_new_tokens=7, repetition_penalty=2.0)}),
        (IDS, {"prefix_allowed_tokens_fn": lambda row, ids: [10 + row, 3 + len(ids) % 5]}),
        (IDS, {"stopping_criteria": StoppingCriteriaList([MaxLengthCriteria(9)])}),
        (IDS, {"do_sample": True, "top_k": 1, "num_return_sequences": 2}),
        (None, {"max_new_tokens": 5}),
    ],
)
def test_greedy_ids_equal_transformers(model, llama, ids, options):
    assert model.generate(ids, **options).tolist() == llama.generate(ids, **options).tolist()


def test_padding_does_not_count_for_the_penalty_or_the_ban(model):
    options = {"max_new_tokens": 25, "repetition_penalty": 3.0, "no_repeat_ngram_size": 1}
    options |= {"eos_token_id": None, "num_beams": 2}
    alone = model.generate(RAGGED[:1, 4:], **options)[0]
    assert 0 in alone
    assert model.generate(RAGGED, **options)[0, 4:].equal(alone)


def test_beams_without_a_stop_token_equal_transformers(model, llama):
    options = {"max_new_tokens": 8, "min_new_tokens": 8, "num_beams": 4, "num_return_sequences": 3}
    assert model.generate(IDS, **options).equal(llama.generate(IDS, **options))


def test_sampling_follows_torchs_seed_and_differs_by_row(model):
    def sample():
        torch.manual_seed(0)
        return model.generate(IDS[:1], do_sample=True, num_return_sequences=3, temperature=2.0)

    assert sample().equal(sample())
    assert len(sample().unique(dim=0)) == 3


def test_stop_strings_look_only_past_the_prompt(tokenizer):
    model, ids = tiny_model(), tokenizer("xin chào", return_tensors="pt").input_ids
    free = model.generate(ids, max_new_tokens=8, no_repeat_ngram_size=1)
    stops = ["chào", tokenizer.decode(free[0, 5:7])]
    options = {"stop_strings": stops, "tokenizer": tokenizer, "no_repeat_ngram_size": 1}
    assert model.generate(ids, max_new_tokens=8, **options).equal(free[:, :7])


class Recorder(list):
    put = list.append

    def end(self):
        self.append("end")


@pytest.mark.parametrize("beams", [1, 3])
def test_a_streamer_gets_the_prompt_then_each_column_then_the_end(model, beams):
    streamer = Recorder()
    out = model.generate(IDS, streamer=streamer, num_beams=beams, no_repeat_ngram_size=1)
    assert streamer.pop() == "end"
    assert torch.column_stack(streamer).equal(out)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"input_ids": IDS, "num_beams": 0}, "num_beams"),
        ({"input_ids": IDS.tolist()}, "return_tensors"),
        ({"prompt": "xin chào"}, "unknown option streamer"),
    ],
)
def test_a_streamer_is_ended_by_an_error(model, options, cause):
    streamer = Recorder()
    with pytest.raises(ValueError, match=cause):
        model.generate(streamer=streamer, **options)
    assert streamer == ["end"]


def test_neutral_options_pass(model):
    neutral = {"typical_p": 1.0, "output_scores": False, "bad_words_ids": None, "use_cache": False}
    assert model.generate(input_ids=IDS, **neutral).equal(model.generate(IDS))


@pytest.mark.parametrize(
    ("ids", "options", "cause"),
    [
        (IDS, {"typical_p": 0.5}, "typical_p"),
        (IDS, {"generation_config": GenerationConfig(bad_words_ids=[[5]])}, "bad_words_ids"),
        (IDS, {"beam_size": 2}, "beam_size"),
        (IDS, {"max_length": 6}, "max_length"),
        (IDS, {"num_return_sequences": 2}, "num_return_sequences"),
        (IDS, {"stop_strings": "a"}, "tokenizer"),
        (IDS, {"attention_mask": torch.zeros_like(IDS)}, "empty"),
        (IDS, {"attention_mask": torch.ones(2, 2)}, "attention_mask"),
        (IDS[0], {}, "shape"),
        (IDS + 20, {}, "vocabulary"),
        (torch.ones(1, 2048, dtype=torch.long), {}, "2,048"),
    ],
)
def test_bad_input_is_named(model, ids, options, cause):
    with pytest.raises(ValueError, match=cause):
        model.generate(ids, **options)
