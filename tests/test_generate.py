"""Text in, text out."""

import copy
import json
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracle
import pandas as pd
import pytest
import torch
from datasets import Dataset
from models import tiny_model
from scripted import ScriptedModel, reciting
from transformers import LlamaTokenizer

import sai
from sai.generate import build_input

QUESTIONS = ["Hà Nội là gì?", "hướng dẫn tôi cách nấu cháo gà", "Giới thiệu về sông Hồng. " * 9]


@pytest.fixture(scope="module")
def model():
    return tiny_model()


@pytest.fixture(scope="module")
def oracle_answers(starter, tokenizer):
    exempt, logits_after = oracle.exempt_ids(tokenizer), oracle.next_logits(starter)
    cases = [(QUESTIONS[0], {"max_new_tokens": 24}), (QUESTIONS[1], {"max_new_tokens": 12})]
    cases.append((QUESTIONS[1], {"max_new_tokens": 40, "beam_size": 1}))
    return [
        (question, options, *oracle.beam_search(logits_after, ids, exempt=exempt, **options))
        for question, options in cases
        for ids in [build_input(question, tokenizer)]
    ]


@pytest.mark.usefixtures("operators")
def test_the_starter_answers_as_the_oracle_does(starter, tokenizer, oracle_answers):
    for question, options, ids, score in oracle_answers:
        answer = starter.generate(question, tokenizer, details=True, **options)
        assert answer.token_ids == ids
        assert answer.score == pytest.approx(score, abs=1e-4)
        assert answer.text == tokenizer.decode(ids, skip_special_tokens=True).strip()


@pytest.mark.usefixtures("operators")
@pytest.mark.parametrize("options", [{}, {"beam_size": 1}, {"temperature": 0.9, "seed": 3}])
def test_a_batch_equals_its_prompts_alone(starter, tokenizer, options):
    prompts = [*QUESTIONS, [{"role": "user", "content": "Dịch sang tiếng Việt: I am here."}]]
    options = {"max_new_tokens": 14, **options}
    alone = [starter.generate(prompt, tokenizer, **options) for prompt in prompts]
    assert starter.generate(prompts, tokenizer, **options) == alone


def test_a_list_longer_than_one_batch_keeps_its_order(model, tokenizer):
    prompts = [f"câu {'hỏi ' * (n * 7 % 11)}{n}" for n in range(20)]
    alone = [model.generate(prompt, tokenizer, 3) for prompt in prompts]
    assert model.generate(prompts, tokenizer, 3) == alone


def test_prompts_may_be_an_array_or_a_column(model, tokenizer):
    table, expected = {"question": QUESTIONS[:2]}, model.generate(QUESTIONS[:2], tokenizer, 3)
    columns = [pd.DataFrame(table, index=[7, 3])["question"], Dataset.from_dict(table)["question"]]
    for prompts in [np.array(QUESTIONS[:2]), *columns]:
        assert model.generate(prompts, tokenizer, 3) == expected
    with pytest.raises(ValueError, match="not DataFrame"):
        model.generate(pd.DataFrame(table), tokenizer)


def test_mistakes_with_a_list_are_named(model, tokenizer):
    with pytest.raises(ValueError, match="prompt 2: the prompt is empty"):
        model.generate(["a", " ", "b"], tokenizer)
    with pytest.raises(ValueError, match="prompt_cache takes one"):
        model.generate(["a", "b"], tokenizer, prompt_cache=sai.PromptCache())
    with pytest.raises(ValueError, match="stream takes one"):
        model.stream(["a", "b"], tokenizer)


def test_options_may_be_numpy_scalars(model, tokenizer):
    narrow = np.uint8(30), np.int8(5), np.float16(1.5), np.int8(40), np.True_
    assert model.generate("a", tokenizer, *narrow) == model.generate(
        "a", tokenizer, 30, 5, 1.5, 40, True
    )


@pytest.mark.parametrize("text", ["từ năm 1945 đến năm 1946", "2.000.000.000", "🙂🙂"])
@pytest.mark.parametrize("beams", [None, 1])
def test_the_ban_leaves_numbers_and_emoji_whole(tokenizer, text, beams):
    assert reciting(text, tokenizer).generate("hỏi", tokenizer, beam_size=beams) == text


def test_an_answer_may_quote_its_question_but_not_itself(tokenizer):
    line = "con mèo trèo cây cau"
    assert reciting(line, tokenizer).generate(line, tokenizer, beam_size=1) == line
    twice = reciting(f"{line} {line}", tokenizer).generate(line, tokenizer, 30, beam_size=1)
    assert twice.count(line) == 1


@pytest.mark.parametrize(
    "options", [{}, {"beam_size": 1}, {"top_p": 0.9, "seed": 1}, {"stop": "."}]
)
def test_streamed_pieces_join_to_the_answer(starter, tokenizer, options):
    options = {"max_new_tokens": 40, **options}
    pieces = list(starter.stream(QUESTIONS[0], tokenizer, **options))
    assert "".join(pieces) == starter.generate(QUESTIONS[0], tokenizer, **options)
    assert all(pieces)


@pytest.mark.parametrize("seed", range(6))
def test_long_streams_of_spaces_bytes_and_near_stops_join_too(tokenizer, seed):
    pick = random.Random(seed).choice
    text = "".join(pick([" ", "\n" * 9, "😀", "ab", "a", " xin chào", "1"]) for _ in range(90))
    model = reciting(f"{text}abc hết", tokenizer)
    options = {"beam_size": 1, "no_repeat_ngram": 0, "max_new_tokens": 900, "stop": ["abc", " 1x"]}
    assert "".join(model.stream("hỏi", tokenizer, **options)) == text.strip()


def test_a_stream_never_shows_part_of_a_character(tokenizer):
    model = reciting("a😀b ỹ", tokenizer)
    whole = list(model.stream("hỏi", tokenizer, beam_size=1))
    assert whole[:3] == ["a", "😀", "b"]
    assert "".join(whole) == "a😀b ỹ"
    assert list(model.stream("hỏi", tokenizer, beam_size=1, max_new_tokens=3)) == ["a"]


@pytest.mark.parametrize("beams", [1, 4])
@pytest.mark.parametrize(
    ("stop", "text"), [("ba bốn", "một hai"), (["xyz", "BỐN"], "một hai ba"), ("ai b", "một h")]
)
def test_a_stop_string_ends_the_answer_and_is_never_streamed(tokenizer, beams, stop, text):
    model = reciting("một hai ba bốn năm", tokenizer)
    options = {"stop": stop, "beam_size": beams, "max_new_tokens": 8}
    answer = model.generate("hỏi", tokenizer, details=True, **options)
    assert (answer.text, answer.finish_reason) == (text, "stop")
    assert answer.completion_tokens < 5
    assert "".join(model.stream("hỏi", tokenizer, **options)) == text


def test_details_hold_the_counts_and_the_other_beams(tokenizer):
    answer = reciting("xin chào", tokenizer).generate("hỏi", tokenizer, 6, 3, details=True)
    assert answer.token_ids == [*tokenizer.encode_text("xin chào"), 4]
    assert (answer.finish_reason, answer.completion_tokens) == ("stop", 3)
    assert answer.prompt_tokens == len(build_input("hỏi", tokenizer))
    assert answer.best[0].text == "xin chào"
    assert len({tuple(each.token_ids) for each in answer.best}) == 3


@pytest.mark.parametrize(
    "keys", [("penalty", "no_repeat_ngram"), ("repetition_penalty", "no_repeat_ngram_size")]
)
def test_a_stored_penalty_and_ban_are_the_defaults(tmp_path, model, tokenizer, keys):
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path)
    (tmp_path / "generation_config.json").write_text(json.dumps({keys[0]: 1.0, keys[1]: 0}))
    stored, _ = sai.load(tmp_path, "cpu")
    ask = {"prompt": "xin chào", "tokenizer": tokenizer, "max_new_tokens": 8, "details": True}
    assert stored.generate(**ask) == model.generate(**ask, penalty=1, no_repeat_ngram=0)
    assert stored.generate(**ask) != stored.generate(**ask, penalty=1.2)
    assert stored.generate(**ask, penalty=1.2, no_repeat_ngram=3) == model.generate(**ask)
    setattr(stored.generation_config, keys[0], 0)
    with pytest.raises(ValueError, match=f"generation_config's {keys[0]} must be"):
        stored.generate(**ask)


def test_a_stored_length_is_the_default(tokenizer):
    model = tiny_model()
    model.generation_config.max_new_tokens = 3
    counts = [model.generate("a", tokenizer, most, details=True) for most in (None, 5)]
    assert [answer.completion_tokens for answer in counts] == [3, 5]


def test_plain_text_is_continued_as_its_ids_are(starter, tokenizer, device):
    model, text = copy.deepcopy(starter).to(device), "Hà Nội là thủ"
    ids = tokenizer(text, return_tensors="pt").input_ids.to(device)
    expected = model.generate(ids, max_new_tokens=6)[0, ids.shape[1] :]
    options = {"continue_text": True, "beam_size": 1, "penalty": 1, "no_repeat_ngram": 0}
    found = model.generate(text, tokenizer, 6, **options)
    assert found == tokenizer.decode(expected, skip_special_tokens=True)
    assert "".join(model.stream(text, tokenizer, 6, **options)) == found


def test_a_llama_s_tokenizer_keeps_the_space_that_joins_a_continuation():
    pieces = ["<unk>", "<s>", "</s>", "▁", "a", "b", "▁a", "▁b"]
    other = LlamaTokenizer({piece: id_ for id_, piece in enumerate(pieces)}, [("▁", "a")])
    assert other.decode([7]) == "b"
    model = ScriptedModel(lambda ids: 30 * torch.eye(8)[{6: 7, 7: 4}.get(ids[-1], 2)], 8)
    model.generation_config.eos_token_id = 2
    assert model.generate("a", other, continue_text=True) == " ba"
    assert "".join(model.stream("a", other, continue_text=True)) == " ba"


@pytest.mark.parametrize(("begun", "rest"), [("một hai", " ba bốn"), ("", "một hai ba bốn")])
def test_an_unfinished_answer_is_continued(tokenizer, begun, rest):
    def chat(answer):
        return [{"role": "user", "content": "hỏi"}, {"role": "assistant", "content": answer}]

    def logits_after(ids):
        assert ids == whole[: len(ids)]
        return torch.eye(1, len(tokenizer))[0].roll(whole[len(ids)])

    whole, _ = tokenizer.encode_chat(chat("một hai ba bốn"))
    model = ScriptedModel(logits_after, len(tokenizer))
    assert model.generate(chat(begun), tokenizer, beam_size=1, continue_text=True) == rest


def test_allowed_tokens_constrains_every_beam(model, tokenizer):
    choices = [[*tokenizer.encode_text(text), 4] for text in ("có", "không", "không biết")]

    def allowed(ids):
        return [choice[len(ids)] for choice in choices if choice[: len(ids)] == ids]

    answer = model.generate("hỏi", tokenizer, allowed_tokens=allowed, details=True)
    assert sorted(each.text for each in answer.best) == ["có", "không", "không biết"]


def test_a_long_chat_loses_its_oldest_turns_and_a_long_question_is_refused(tokenizer):
    model = tiny_model(max_seq_len=48)
    turn = [{"role": "user", "content": "một hai ba"}, {"role": "assistant", "content": "bốn"}]
    last = [{"role": "user", "content": "năm"}]
    options = {"tokenizer": tokenizer, "max_new_tokens": 12, "details": True}
    assert model.generate(messages=turn * 9 + last, **options) == model.generate(
        turn + last, **options
    )
    with pytest.raises(ValueError, match=r"1\d\d tokens.*48"):
        model.generate("năm " * 100, tokenizer)


def test_an_answer_ends_when_the_context_is_full(tokenizer):
    answer = tiny_model(max_seq_len=20).generate("năm", tokenizer, 10**9, details=True)
    assert (answer.prompt_tokens + answer.completion_tokens, answer.finish_reason) == (20, "length")


def test_a_context_of_10_240_can_be_filled(tokenizer):
    model = tiny_model(max_seq_len=10_240, num_layers=1)
    answer = model.generate("năm " * 10_222, tokenizer, details=True)
    assert answer.prompt_tokens + answer.completion_tokens == 10_240


@pytest.mark.parametrize(
    ("prompt", "options", "cause"),
    [
        ("", {}, "empty"),
        ([], {}, "empty"),
        ("a\ud800", {}, "surrogate"),
        pytest.param("a" * 50_000_000, {}, "limit", id="50 MB"),
        ("a", {"beam_size": 0}, "beam_size"),
        ("a", {"beam_size": 10**6}, "beam_size"),
        ("a", {"beam_size": 2.5}, "beam_size"),
        ("a", {"penalty": float("nan")}, "penalty"),
        ("a", {"top_p": 2}, "top_p"),
        ("a", {"stop": [""]}, "stop"),
        ("a", {"min_new_tokens": 300}, "min_new_tokens"),
        ("a", {"beam_sise": 2}, "beam_sise; did you mean beam_size"),
        ("a", {"repetition_penalty": 2}, "did you mean penalty"),
        ("a", {"early_stop": "no"}, "early_stop"),
        ("a", {"frequency_penalty": 3}, "frequency_penalty"),
        ("", {"continue_text": True}, "empty"),
        ("a", {"continue_text": True, "system": "b"}, "no system text"),
        ([{"role": "user", "content": "a"}], {"continue_text": True}, "end with the assistant"),
    ],
)
def test_bad_input_is_named(model, tokenizer, prompt, options, cause):
    for call in (model.generate, model.stream):
        with pytest.raises(ValueError, match=cause):
            call(prompt, tokenizer, **options)


def test_text_without_a_tokenizer_says_so(model):
    with pytest.raises(ValueError, match="tokenizer"):
        model.generate("xin chào")


def test_a_model_split_across_devices_is_refused(tokenizer):
    model = tiny_model()
    model.blocks[1].to("meta")
    with pytest.raises(ValueError, match="cpu and meta"):
        model.generate("xin chào", tokenizer)


@pytest.mark.usefixtures("operators")
def test_changed_weights_are_used_at_once(tokenizer):
    model, other, cache = tiny_model(seed=1), tiny_model(seed=2), sai.PromptCache()

    def ask(model, **options):
        return model.generate("xin chào các bạn", tokenizer, 6, **options)

    first = ask(model, prompt_cache=cache)
    model(torch.tensor([[5, 6, 7]]), labels=torch.tensor([[5, 6, 7]])).loss.backward()
    torch.optim.SGD(model.parameters(), lr=1).step()
    assert first != ask(model, prompt_cache=cache) == ask(copy.deepcopy(model))
    torch.optim.AdamW(model.parameters(), lr=0.1, fused=True).step()  # it changes no version
    assert ask(model, prompt_cache=cache) == ask(model)
    model.load_state_dict(other.state_dict())
    assert ask(model, prompt_cache=cache) == ask(other)


@pytest.mark.usefixtures("operators")
def test_dropout_never_touches_an_answer(tokenizer):
    model = tiny_model(dropout=0.5)
    expected = model.generate("xin chào", tokenizer, 8)
    assert model.train().generate("xin chào", tokenizer, 8) == expected
    assert model.training


@pytest.mark.usefixtures("operators")
def test_four_threads_share_one_model(model, tokenizer):
    def ask(prompt):
        return model.generate(prompt, tokenizer, 20)

    prompts = [*QUESTIONS, "xin chào"]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, prompts)) == [ask(prompt) for prompt in prompts]
