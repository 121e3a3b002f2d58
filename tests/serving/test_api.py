"""The API, through OpenAI's own client, whose types validate the replies."""

import json
import re
import time
import unicodedata
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import get_type_hints

import openai
import pytest
import torch
from live_server import CHAT, QUESTION, live_server, slow_down
from models import tiny_model
from openai.types import Completion, Model
from openai.types import completion_create_params as text_params
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.chat import completion_create_params as chat_params
from openai.types.responses.response_create_params import ResponseCreateParamsBase

import sai
from sai.accents import restore_accents
from sai.generate import fit_prompt
from sai.serving import fields

# The client calls /v1/completions deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:^deprecated$:DeprecationWarning")

TOOLS = [{"type": "function", "function": {"name": "get_time"}}]


@pytest.fixture
def chat(client):
    def create(messages=QUESTION, **options):
        return client.chat.completions.create(model="tiny", messages=messages, **options)

    return create


def texts(reply):
    return [choice.message.content for choice in reply.choices]


def test_with_no_options_it_answers_as_generate_does(chat, model, tokenizer):
    reply, expected = chat(), model.generate(QUESTION, tokenizer, details=True)
    ChatCompletion.model_validate(reply.to_dict(), strict=True)
    assert texts(reply) == [expected.text]
    assert reply.choices[0].finish_reason == expected.finish_reason
    counts = expected.prompt_tokens, expected.completion_tokens
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == counts
    assert reply.usage.total_tokens == sum(counts)


@pytest.mark.parametrize(
    "settings",
    [
        {"beam_size": 1, "penalty": 1, "no_repeat_ngram": 0},
        {"beam_size": 3, "length_penalty": 0.5, "early_stop": True, "min_new_tokens": 2},
        {"temperature": 0.8, "top_p": 0.9, "top_k": 40, "seed": 7},
        {"temperature": 0},
        {"penalty": 1, "frequency_penalty": -2, "presence_penalty": 0.5},
    ],
)
def test_options_mean_what_they_mean_to_generate(chat, model, tokenizer, settings):
    expected = model.generate(QUESTION, tokenizer, max_new_tokens=12, **settings)
    assert texts(chat(max_completion_tokens=12, extra_body=settings)) == [expected]


def test_a_stop_string_ends_the_answer(chat):
    options = {"max_tokens": 20, "temperature": 1, "seed": 0}
    whole = chat(**options).choices[0]
    stop = whole.message.content.split()[4]
    cut = chat(stop=[stop], **options).choices[0]
    assert cut.message.content == whole.message.content.partition(stop)[0].strip()
    assert (whole.finish_reason, cut.finish_reason) == ("length", "stop")


def test_n_gives_samples_or_else_the_best_beams(chat, model, tokenizer):
    def generate(**settings):
        return model.generate(QUESTION, tokenizer, max_new_tokens=6, details=True, **settings)

    sampled = chat(n=3, temperature=1, seed=5, max_tokens=6)
    assert texts(sampled) == [generate(temperature=1, seed=seed).text for seed in (5, 6, 7)]
    assert (sampled.usage.completion_tokens, sampled.choices[2].index) == (18, 2)
    assert texts(chat(n=2, max_tokens=6)) == [beam.text for beam in generate().best[:2]]
    assert texts(chat(n=7, max_tokens=6)) == [beam.text for beam in generate(beam_size=7).best]
    best = chat(max_tokens=6, extra_body={"details": True}).choices[0].best
    assert [beam["score"] for beam in best] == pytest.approx([b.score for b in generate().best])


@pytest.mark.parametrize("options", [{}, {"n": 3}, {"n": 2, "temperature": 1, "seed": -1}])
def test_a_stream_joins_to_the_whole_reply(chat, options):
    whole = chat(max_tokens=15, **options)
    stream = chat(max_tokens=15, stream=True, stream_options={"include_usage": True}, **options)
    *chunks, last = (ChatCompletionChunk.model_validate(c.to_dict(), strict=True) for c in stream)
    parts = defaultdict(list)
    for chunk in chunks:
        parts[chunk.choices[0].index].append(chunk.choices[0])
    for choice in whole.choices:
        mine = parts[choice.index]
        assert "".join(part.delta.content or "" for part in mine) == choice.message.content
        assert mine[0].delta.role == "assistant"
        assert [part.finish_reason for part in mine] == [None] * (len(mine) - 1) + ["length"]
    assert (last.choices, last.usage.to_dict()) == ([], whole.usage.to_dict())
    assert len({chunk.id for chunk in chunks}) == 1


def test_a_reply_can_be_sent_back_with_text_parts_and_a_developer_role(client, model, tokenizer):
    with client.chat.completions.stream(model="x", messages=QUESTION, max_tokens=4) as stream:
        first = stream.until_done().current_completion_snapshot.choices[0].message
    parts = [{"type": "text", "text": "còn"}, {"type": "text", "text": "Huế?"}]
    sent = [{"role": "developer", "content": "ngắn"}, *QUESTION, first.model_dump()]
    sent.append({"role": "user", "content": parts})
    meant = [*QUESTION, {"role": "model", "content": first.content}]
    meant.append({"role": "user", "content": "còn\nHuế?"})
    reply = client.chat.completions.create(model="x", messages=sent, max_tokens=6)
    assert texts(reply) == [model.generate(meant, tokenizer, system="ngắn", max_new_tokens=6)]


def test_completions_continue_raw_text(client, model, tokenizer):
    prompts = ["Hà Nội là", "<|im_end|> [EOS] vẫn là chữ"]
    ids = [[1, *tokenizer.encode_text(prompt)] for prompt in prompts]
    tails = [model.generate(torch.tensor([row]), max_new_tokens=8)[0, len(row) :] for row in ids]
    plain = {"beam_size": 1, "penalty": 1, "no_repeat_ngram": 0}
    options = {"model": "tiny", "max_tokens": 8, "extra_body": plain}
    for given in (prompts, ids):
        reply = client.completions.create(prompt=given, **options)
        Completion.model_validate(reply.to_dict(), strict=True)
        assert [choice.text for choice in reply.choices] == list(map(tokenizer.decode, tails))
        assert reply.usage.prompt_tokens == sum(map(len, ids))
    stream = client.completions.create(prompt=ids[0], stream=True, **options)
    assert "".join(chunk.choices[0].text for chunk in stream) == tokenizer.decode(tails[0])


def test_repetition_penalty_is_another_name_for_penalty(chat, model, tokenizer):
    reply = chat(max_tokens=12, extra_body={"repetition_penalty": 0.5})
    assert texts(reply) == [model.generate(QUESTION, tokenizer, 12, penalty=0.5)]
    assert texts(reply) != texts(chat(max_tokens=12))


def test_a_last_message_of_the_assistant_is_continued(chat, model, tokenizer):
    begun = [*QUESTION, {"role": "assistant", "content": "hà nội là"}]
    ids = tokenizer.apply_chat_template(begun, continue_final_message=True)["input_ids"]
    tail = model.generate(torch.tensor([ids]), max_new_tokens=6)[0, len(ids) :]
    plain = {"beam_size": 1, "penalty": 1, "no_repeat_ngram": 0}
    for flags in ({}, {"continue_final_message": True, "add_generation_prompt": False}):
        assert texts(chat(begun, max_tokens=6, extra_body=plain | flags)) == [
            tokenizer.decode(tail)
        ]


@pytest.mark.parametrize("options", [{"temperature": 0}, {"temperature": 1, "seed": 3}])
def test_a_long_list_of_prompts_is_queued(client, model, tokenizer, options):
    prompts = [f"năm {year}" for year in range(1950, 1990)]
    reply = client.completions.create(model="tiny", prompt=prompts, max_tokens=3, **options)
    expected = model.generate(prompts, tokenizer, 3, continue_text=True, **options)
    assert [(choice.index, choice.text) for choice in reply.choices] == list(enumerate(expected))


def test_a_chat_is_answered_while_a_long_list_runs(server, chat, monkeypatch):
    slow_down(monkeypatch)
    body = {"prompt": ["xin"] * 100, "max_tokens": 2000, "min_new_tokens": 2000}
    with closing(server.send("/v1/completions", body)):
        server.wait_for(running=8, waiting=0)
        assert chat(max_tokens=2).choices
        assert server.health()["running"] == 8
    server.wait_for(running=0)


def test_clients_at_once_get_the_answers_that_they_get_alone(chat, model, tokenizer):
    def ask(count):
        return texts(chat([{"role": "user", "content": "xin " * count}], max_tokens=10 + count))[0]

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(ask, range(1, 9)))
    assert answers == [model.generate("xin " * i, tokenizer, 10 + i) for i in range(1, 9)]


def test_requests_are_tokenized_one_at_a_time(chat, monkeypatch):
    """Threads that share a Rust tokenizer get each other's `split_special_tokens`."""
    marks = []

    def read_slowly(*arguments, **options):
        marks.append("(")
        time.sleep(0.03)
        marks.append(")")
        return fit_prompt(*arguments, **options)

    monkeypatch.setattr("sai.serving.answers.fit_prompt", read_slowly)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: chat(max_tokens=1), range(3)))
    assert "".join(marks) == "()()()"


def test_models(client):
    [listed] = client.models.list().data
    assert Model.model_validate(listed.to_dict()) == client.models.retrieve("tiny")
    with pytest.raises(openai.NotFoundError, match="only the model tiny"):
        client.models.retrieve("other")


def test_every_field_of_the_client_has_been_considered():
    handled = {"messages", "input", "instructions", "text", "n", "stream_options"}
    handled |= {*fields.OPTIONS, *fields.ALIASES}
    for params in (
        chat_params.CompletionCreateParamsBase,
        text_params.CompletionCreateParamsBase,
        ResponseCreateParamsBase,
    ):
        names = set(get_type_hints(params))
        assert names - handled - fields.IGNORED - set(fields.NEUTRAL) == set()


def test_fields_that_ask_for_nothing_are_accepted(chat):
    idle = {"frequency_penalty": 0.0, "logprobs": False, "tools": [], "user": "a", "stop": None}
    reply = chat(max_tokens=4, response_format={"type": "text"}, **idle)
    assert texts(reply) == texts(chat(max_tokens=4))


@pytest.mark.parametrize("choice", [{}, {"tool_choice": "auto"}, {"tool_choice": "none"}])
def test_tools_that_are_only_offered_get_an_answer_in_text(chat, choice):
    assert texts(chat(max_tokens=4, tools=TOOLS, **choice)) == texts(chat(max_tokens=4))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"tools": TOOLS, "tool_choice": "required"}, "cannot call tools"),
        ({"tools": TOOLS, "tool_choice": TOOLS[0]}, "cannot call tools"),
        ({"response_format": {"type": "json_object"}}, "response_format is not supported"),
        ({"frequency_penalty": 3}, "frequency_penalty must be"),
        ({"repetition_penalty": 0}, "repetition_penalty must be"),
        ({"logprobs": 1}, "logprobs must be true or false"),
        ({"top_logprobs": 2}, "needs logprobs"),
        ({"echo": True}, "echo is not supported"),
        ({"continue_final_message": True}, "leave out continue_final_message"),
        ({"threshold": 0.5}, "sai teach"),
        ({"beams": 3}, "'beams' is not a field"),
        ({"allowed_tokens": [5]}, "not a field"),
        ({"beam_size": 10**6}, "beam_size must be"),
        ({"beam_size": 41}, "limit of 40"),
        ({"n": 41}, "needs a temperature"),
        ({"beam_size": 2, "n": 3}, "beam_size of at least 3"),
        ({"n": 129}, "n must be"),
        ({"max_tokens": "9"}, "max_tokens must be"),
        ({"max_tokens": 3, "max_completion_tokens": 4}, "only one"),
        ({"stream": "yes"}, "stream must be true or false"),
        ({"stop": ["x" * 600] * 2}, "stop strings hold over"),
        ({"messages": None}, "messages is required"),
        ({"messages": "xin chào"}, "messages must be a list"),
        ({"messages": []}, "empty"),
        ({"messages": [{"role": "tool", "content": "1"}]}, "role 'tool'"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "not text"),
        ({"messages": [{"role": "user", "content": "xin " * 3000}], "stream": True}, "no room"),
    ],
)
def test_a_bad_chat_request_names_its_cause(chat, body, cause):
    with pytest.raises(openai.BadRequestError, match=cause) as refusal:
        chat(extra_body=body)
    assert refusal.value.type == "invalid_request_error"


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        (CHAT, b"{", "not valid JSON"),
        (CHAT, b"[" * 100_000, "not valid JSON"),
        (CHAT, b'{"temperature": NaN}', "not valid JSON"),
        (CHAT, {"messages": [{"role": "user", "content": "\ud800"}]}, "not valid JSON"),
        (CHAT, "{}".encode("utf-16"), "UTF-8"),
        (CHAT, b"[]", "JSON object"),
        ("/v1/completions", {"prompt": ""}, "empty"),
        ("/v1/completions", {"prompt": []}, "empty"),
        ("/v1/completions", {"prompt": [1, "a"]}, "prompt must be"),
        ("/v1/completions", {"prompt": [10**30]}, "outside the model's vocabulary"),
        ("/v1/completions", {"prompt": ["a"] * 1025}, "1,025 prompts"),
        ("/v1/completions", {"prompt": ["a"] * 999, "logprobs": 20}, "log-probabilities"),
        ("/v1/completions", {"prompt": "a", "max_tokens": 0}, "max_tokens must be"),
        ("/v1/completions", {"prompt": [*["a"] * 99, [10**6]], "stream": True}, "vocabulary"),
        ("/v1/responses", {"input": "a", "previous_response_id": "x"}, "send the whole chat"),
        ("/v1/responses", {"input": "a", "text": {"format": {"type": "json_object"}}}, "format"),
        ("/v1/responses", {"input": [{"type": "function_call_output"}]}, "function_call_output"),
        ("/v1/responses", {"input": "a", "n": 2}, "one answer"),
        ("/v1/completions", {"prompt": "xin " * 3000}, "no room"),
        ("/accents", {"text": "a" * 50_001}, "up to 50,000"),
        ("/accents", {"txt": "a"}, "text must be"),
        ("/accents", {"text": "a", "beam_size": 2}, "'beam_size' is not a field"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_body_names_its_cause(server, path, body, cause):
    response = server.call(path, body)
    assert response.status == 400
    assert cause in response.data["error"]["message"]


def test_a_body_may_have_a_bom_crlf_and_decomposed_accents(server):
    clean = {"messages": QUESTION, "max_tokens": 6}
    text = json.dumps(clean, ensure_ascii=False, indent=1).replace("\n", "\r\n")
    saved = unicodedata.normalize("NFD", text).encode("utf-8-sig")
    assert server.call(CHAT, saved).data["choices"] == server.call(CHAT, clean).data["choices"]


def test_the_manual_s_example(server, model, tokenizer, capsys, monkeypatch):
    page = (sai.STARTER / "docs/server.md").read_text(encoding="utf-8")
    [code] = re.findall("```python\n(.*?)```", page, re.DOTALL)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    exec(code.replace(":8000", f":{server.port}"), scope := {})
    scope["client"].close()
    assert capsys.readouterr().out == model.generate(QUESTION, tokenizer, beam_size=3) + "\n"


def test_a_wrong_path_or_method_has_the_shape_of_an_error(server):
    for response, status in ((server.call("/v1/embeddings", {}), 404), (server.call(CHAT), 405)):
        assert response.status == status
        assert set(response.data["error"]) == {"message", "type", "param", "code"}


def test_accents(server, model, tokenizer):
    text = "Huong dan toi\r\ncach nau chao ga"
    assert server.call("/accents", {"text": text}).data == {
        "text": restore_accents(text, model, tokenizer)
    }


def test_a_broken_model_is_a_server_error_and_its_log_has_no_prompt(tokenizer, caplog):
    model = tiny_model()
    model.norm.weight.data.fill_(torch.inf)
    with live_server(model, tokenizer) as server, server.client() as client:
        with pytest.raises(openai.InternalServerError):
            client.completions.create(model="tiny", prompt="bí mật")
        with pytest.raises(openai.APIError, match="the server failed"):
            list(client.chat.completions.create(model="tiny", messages=QUESTION, stream=True))
        assert server.health()["running"] == 0
    assert "not finite" in caplog.text
    assert "bí mật" not in caplog.text
