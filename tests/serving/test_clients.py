"""LangChain and lm-eval, set up as docs/server.md says."""

import pytest
from langchain_core.exceptions import ContextOverflowError
from langchain_openai import ChatOpenAI, OpenAI
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from lm_eval.models.openai_completions import LocalCompletionsAPI

# OpenAI's client calls /v1/completions deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:^deprecated$:DeprecationWarning")


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def settings(server):
    return {"base_url": f"{server.url}/v1", "api_key": "none", "model": "tiny", "max_tokens": 5}


def get_time() -> str:
    """A tool that the model is offered."""


@pytest.mark.parametrize("responses", [False, True], ids=["chat", "responses"])
def test_langchain_chats_and_streams_with_tools_bound(settings, model, tokenizer, responses):
    llm = ChatOpenAI(use_responses_api=responses, **settings).bind_tools([get_time])
    turns = [("system", "ngắn"), ("user", "Hà Nội là gì?")]
    chat = [{"role": role, "content": text} for role, text in turns]
    first = llm.invoke(turns)
    assert (first.text, first.tool_calls) == (model.generate(chat, tokenizer, 5), [])
    assert first.usage_metadata["output_tokens"] == 5

    chat += [{"role": "assistant", "content": first.text}, {"role": "user", "content": "Còn Huế?"}]
    pieces = llm.stream([*turns, first, ("user", "Còn Huế?")])
    assert "".join(piece.text for piece in pieces) == model.generate(chat, tokenizer, 5)
    with pytest.raises(ContextOverflowError):
        llm.invoke("xin " * 3000)


def test_langchain_completes_a_batch_with_its_own_defaults(settings, model, tokenizer):
    prompts = [f"năm {year}" for year in range(1950, 1975)]  # It sends 20 at a time.
    sampling = {"temperature": 0.7, "top_p": 1, "seed": 1}
    expected = model.generate(prompts, tokenizer, 5, continue_text=True, **sampling)
    assert OpenAI(seed=1, **settings).batch(prompts) == expected


def test_lm_eval_scores_as_it_does_in_process_and_generates(server, model, tokenizer, tmp_path):
    tokenizer.save_pretrained(tmp_path)
    remote = LocalCompletionsAPI(
        base_url=f"{server.url}/v1/completions",
        tokenizer=str(tmp_path),
        tokenizer_backend="huggingface",
        trust_remote_code=True,
        add_bos_token=True,
        batch_size=20,
    )
    plain = {"beam_size": 1, "penalty": 1, "no_repeat_ngram": 0}
    greedy = model.generate("Hà Nội là", tokenizer, 1, continue_text=True, **plain)
    pairs = [("Hà Nội là", greedy), *((f"Năm {year} là", " năm nhuận") for year in range(24))]
    requests = [Instance("loglikelihood", {}, pair, index) for index, pair in enumerate(pairs)]
    local = HFLM(model, backend="causal", tokenizer=tokenizer, add_bos_token=True)
    values, flags = zip(*remote.loglikelihood(requests), strict=True)
    expected_values, expected_flags = zip(*local.loglikelihood(requests), strict=True)
    assert values == pytest.approx(expected_values, abs=1e-3)
    assert flags == expected_flags == (True, *[False] * 24)

    until = {"until": ["\n"], "max_gen_toks": 4, "do_sample": False, **plain}
    [text] = remote.generate_until([Instance("generate_until", {}, ("Hà Nội là", until), 0)])
    assert text == model.generate("Hà Nội là", tokenizer, 4, continue_text=True, **plain)
