"""`logprobs` and `echo`. The oracle is one plain forward pass over the whole text."""

import pytest
import torch
from live_server import QUESTION
from openai.types.chat import ChatCompletion

# The client calls /v1/completions deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:^deprecated$:DeprecationWarning")


def forward(model, ids):
    """The log-probability of each id after the first, and the two largest in each place."""
    with torch.no_grad():
        table = model(torch.tensor([ids])).logits[0, :-1].log_softmax(-1)
    return table[range(len(ids) - 1), ids[1:]].tolist(), table.topk(2).values.tolist()


def close(expected):
    return pytest.approx(expected, abs=1e-4)


def test_each_choice_of_a_chat_has_the_model_s_own_values(client, model, tokenizer):
    options = {"model": "tiny", "messages": QUESTION, "max_tokens": 6, "n": 2}
    options |= {"logprobs": True, "top_logprobs": 2}
    reply = client.chat.completions.create(**options)
    ChatCompletion.model_validate(reply.to_dict(), strict=True)
    prompt = tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True)["input_ids"]
    beams = model.generate(QUESTION, tokenizer, 6, details=True).best
    for choice, beam in zip(reply.choices, beams[:2], strict=True):
        chosen, best = forward(model, prompt + beam.token_ids)
        tokens = choice.logprobs.content
        assert [token.logprob for token in tokens] == close(chosen[-6:])
        assert [top.logprob for top in tokens[-1].top_logprobs] == close(best[-1])
        spelt = b"".join(bytes(token.bytes) for token in tokens).decode(errors="ignore")
        assert spelt.strip() == choice.message.content

    with client.chat.completions.stream(**options) as stream:
        streamed = stream.until_done().current_completion_snapshot
    for whole, joined in zip(reply.choices, streamed.choices, strict=True):
        assert joined.logprobs.content == whole.logprobs.content


def test_echo_scores_a_prompt_and_places_its_tokens(client, model, tokenizer):
    text = "Hà Nội 🦜 là thủ đô"
    ids = tokenizer.encode(text)
    options = {"model": "tiny", "prompt": text, "echo": True}
    reply = client.completions.create(max_tokens=0, logprobs=2, **options)
    [choice], (chosen, best) = reply.choices, forward(model, ids)
    scores = choice.logprobs
    assert (choice.text, reply.usage.total_tokens) == (text, len(ids))
    assert (scores.token_logprobs[0], scores.top_logprobs[0]) == (None, None)
    assert scores.token_logprobs[1:] == close(chosen)
    assert list(scores.top_logprobs[-1].values())[:2] == close(best[-1])
    assert text[scores.text_offset[-1] :] == scores.tokens[-1]

    alone = client.completions.create(model="tiny", prompt=text, max_tokens=3, logprobs=0).choices[
        0
    ]
    chunks = [
        c.choices[0]
        for c in client.completions.create(max_tokens=3, logprobs=0, stream=True, **options)
    ]
    assert "".join(chunk.text for chunk in chunks) == text + alone.text
    assert chunks[-1].logprobs.token_logprobs[1:] == close(chosen + alone.logprobs.token_logprobs)
