"""pipeline, streamers, Trainer, TRL, PEFT and lm-eval: the real ones, on remote code.

Transformers' Llama with the same weights says what each should give.
"""

from threading import Thread

import pytest
import torch
from datasets import Dataset
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from models import tiny_model
from peft import LoraConfig, PeftModel, get_peft_model
from torch.testing import assert_close
from transformers import (
    AutoModelForCausalLM,
    DataCollatorForLanguageModeling,
    TextIteratorStreamer,
    Trainer,
    TrainingArguments,
    pipeline,
)
from trl import SFTConfig, SFTTrainer

import sai
from sai.export.fast_tokenizer import to_fast_tokenizer
from sai.export.llama import to_llama
from sai.generate_prompt import build_input

pytestmark = pytest.mark.remote_code

TEXTS = ["Hà Nội là thủ đô của Việt Nam.", "Xin", "Năm 1945, ở Huế", "Phở là một món ăn"]
CHATS = [
    [{"role": "user", "content": f"Nói gì đi, lần {n}"}, {"role": "assistant", "content": text}]
    for n, text in enumerate(TEXTS)
]
QUIET = {"use_cpu": True, "report_to": "none", "disable_tqdm": True, "logging_steps": 1}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, tokenizer):
    """A random model with larger weights than usual, or it would only repeat its input."""
    folder = tmp_path_factory.mktemp("model")
    model = tiny_model(dropout=0.0, max_seq_len=96)
    for block in model.blocks:
        block.ffn.down.weight.data *= 4
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.fixture
def model(folder):
    return AutoModelForCausalLM.from_pretrained(folder, trust_remote_code=True)


@pytest.fixture(scope="module")
def llama(folder):
    return to_llama(sai.SAIForCausalLM.from_pretrained(folder))


@pytest.fixture(scope="module")
def generator(folder):
    return pipeline("text-generation", folder, trust_remote_code=True, device="cpu")


def greedy(llama, ids, count=8):
    output = llama.generate(torch.tensor([ids]), max_new_tokens=count, do_sample=False)
    return output[0, len(ids) :].tolist()


def mean_loss(llama, rows):
    """Over (ids, mask) rows, each of which is run alone."""
    losses = []
    for ids, mask in rows:
        ids = torch.tensor(ids)
        each = torch.nn.functional.cross_entropy(
            llama(ids[None]).logits[0, :-1], ids[1:], reduction="none"
        )
        losses.append(each[torch.tensor(mask[1:]).bool()])
    return torch.cat(losses).mean().item()


def logged_losses(trainer):
    trainer.train()
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


@pytest.mark.parametrize("batch_size", [1, 3])
def test_pipeline_continues_strings(generator, llama, tokenizer, batch_size):
    outputs = generator(TEXTS, max_new_tokens=8, batch_size=batch_size)
    for text, (output,) in zip(TEXTS, outputs, strict=True):
        ids = tokenizer.encode(text)
        whole = tokenizer.decode(ids + greedy(llama, ids), skip_special_tokens=True)
        assert output["generated_text"] == text + whole[len(text) :]


def test_pipeline_keeps_the_joining_space(model, tokenizer):
    (word,) = tokenizer.encode_text("chào")
    hidden = model.base_model(torch.tensor([tokenizer.encode("xin")])).last_hidden_state
    model.lm_head.weight.data[word] = hidden[0, -1]
    generator = pipeline("text-generation", model, tokenizer=tokenizer, device="cpu")
    assert generator("xin", max_new_tokens=1) == [{"generated_text": "xin chào"}]


def test_pipeline_answers_and_continues_chats(generator, llama, tokenizer):
    question, started = CHATS[1][:1], CHATS[0]
    answered, continued = generator([question, started], max_new_tokens=8, batch_size=2)
    answer = tokenizer.decode(greedy(llama, build_input(question, tokenizer)))
    assert answered[0]["generated_text"] == [*question, {"role": "assistant", "content": answer}]
    rest = tokenizer.decode(greedy(llama, tokenizer.encode_chat(started)[0][:-1]))
    assert continued[0]["generated_text"][-1]["content"] == TEXTS[0] + rest


def test_pipeline_and_generate_take_content_as_text_parts(generator, model, tokenizer):
    parts = [{"type": "text", "text": text} for text in TEXTS[:2]]
    chats = [[{"role": "user", "content": content}] for content in (parts, "\n".join(TEXTS[:2]))]
    first, second = (generator(chat, max_new_tokens=4)[0]["generated_text"][-1] for chat in chats)
    assert first == second
    assert len(set(model.generate(chats, tokenizer, 4))) == 1


def test_pipeline_takes_beams_stop_strings_and_an_empty_prompt(generator, llama, tokenizer):
    stock = pipeline("text-generation", llama, tokenizer=tokenizer, device="cpu")
    for text, options in [("", {}), (TEXTS[0], {"num_beams": 3})]:
        options |= {"max_new_tokens": 6, "do_sample": False}
        assert generator(text, **options) == stock(text, **options)
    pieces = greedy(llama, tokenizer.encode("xin"))
    stop = tokenizer.decode(pieces[2])
    output = generator("xin", max_new_tokens=8, stop_strings=[stop], tokenizer=tokenizer)
    assert output[0]["generated_text"] == "xin" + tokenizer.decode(pieces[:3])


def test_a_streamer_gets_the_continuation(model, llama, tokenizer):
    streamer = TextIteratorStreamer(tokenizer, skip_prompt=True, timeout=120)
    options = {"streamer": streamer, "max_new_tokens": 8, **tokenizer("xin", return_tensors="pt")}
    thread = Thread(target=model.generate, kwargs=options)
    thread.start()
    assert "".join(streamer) == tokenizer.decode(greedy(llama, tokenizer.encode("xin")))
    thread.join()


def test_trainer_learns_evaluates_and_saves(model, llama, tokenizer, tmp_path):
    rows = [tokenizer(text) for text in TEXTS]
    trainer = Trainer(
        model,
        TrainingArguments(
            tmp_path,
            per_device_train_batch_size=1,
            gradient_accumulation_steps=4,
            gradient_checkpointing=True,
            max_steps=2,
            learning_rate=1e-2,
            **QUIET,
        ),
        DataCollatorForLanguageModeling(tokenizer, mlm=False),
        train_dataset=rows,
        processing_class=tokenizer,
    )
    first, second = logged_losses(trainer)
    expected = mean_loss(llama, [(row.input_ids, row.attention_mask) for row in rows])
    assert first == pytest.approx(expected, abs=1e-3)
    assert trainer.evaluate(rows[:1])["eval_loss"] < second < first
    saved, _ = sai.load(tmp_path / "checkpoint-2", "cpu")
    assert_close(saved.state_dict(), model.state_dict())
    assert saved.generate("xin", tokenizer, max_new_tokens=4, beam_size=1)


@pytest.mark.parametrize("way", ["defaults", "packing", "assistant_only_loss"])
def test_trl_starts_from_the_right_loss_and_lowers_it(folder, llama, tokenizer, tmp_path, way):
    if way == "assistant_only_loss":
        dataset, rows = {"messages": CHATS}, [tokenizer.encode_chat(chat) for chat in CHATS]
    else:
        documents = [[1, *tokenizer.encode_text(text), 2] for text in TEXTS]
        dataset, rows = {"text": TEXTS}, [(ids, [1] * len(ids)) for ids in documents]
    # In bf16, TRL's default, the first loss is too rough to show that packed texts stay apart.
    options = {} if way == "defaults" else {way: True, "bf16": False}
    arguments = SFTConfig(
        tmp_path, max_steps=2, learning_rate=1e-2, trust_remote_code=True, **options, **QUIET
    )
    trainer = SFTTrainer(folder, arguments, train_dataset=Dataset.from_dict(dataset))
    first, second = logged_losses(trainer)
    assert first == pytest.approx(mean_loss(llama, rows), abs=1e-3 if options else 2e-2)
    assert second < first
    saved, _ = sai.load(tmp_path / "checkpoint-2", "cpu")
    assert_close(saved.state_dict(), trainer.model.state_dict())


def test_lora_trains_generates_and_merges(model, folder, llama, tokenizer, tmp_path):
    ids = torch.tensor([tokenizer.encode(TEXTS[0])])

    def continuation(network):
        return network.generate(input_ids=ids, max_new_tokens=8)[0, ids.shape[1] :].tolist()

    before = continuation(model)
    adapted = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear"))
    arguments = SFTConfig(tmp_path, max_steps=2, learning_rate=3e-2, bf16=False, **QUIET)
    dataset = Dataset.from_dict({"messages": CHATS})
    SFTTrainer(adapted, arguments, train_dataset=dataset, processing_class=tokenizer).train()
    after = continuation(adapted.eval())
    answer = adapted.generate("xin", tokenizer, max_new_tokens=8)
    with adapted.disable_adapter():
        assert continuation(adapted) == before != after

    base = AutoModelForCausalLM.from_pretrained(folder, trust_remote_code=True)
    reloaded = PeftModel.from_pretrained(base, tmp_path / "checkpoint-2")
    assert continuation(reloaded) == after
    direct = AutoModelForCausalLM.from_pretrained(tmp_path / "checkpoint-2", trust_remote_code=True)
    assert continuation(direct) == after
    reloaded.merge_and_unload().save_pretrained(tmp_path / "merged")
    merged = sai.SAIForCausalLM.from_pretrained(tmp_path / "merged")
    assert_close(merged(ids).logits, adapted(input_ids=ids).logits, atol=1e-4, rtol=0)
    assert greedy(to_llama(merged), ids[0].tolist()) == after
    assert merged.generate("xin", tokenizer, max_new_tokens=8) == answer


@pytest.mark.filterwarnings("ignore:.*tie_word_embeddings")
@pytest.mark.parametrize("name", ["labels", "shift_labels"])
def test_an_adapter_on_the_head_gets_gradients(model, name):
    adapted = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", target_modules=["lm_head"]))
    ids = torch.tensor([[1, 700, 23]])
    adapted(input_ids=ids, **{name: ids}).loss.backward()
    assert model.lm_head.lora_B["default"].weight.grad.any()


def test_lm_eval_finds_what_it_finds_for_llama(folder, llama, tokenizer):
    ours = HFLM(folder, trust_remote_code=True, device="cpu", batch_size=3)
    stock = HFLM(llama, tokenizer=to_fast_tokenizer(tokenizer), batch_size=3)
    assert ours.max_length == 96

    def both(method, arguments):
        requests = [Instance(method, {}, each, index) for index, each in enumerate(arguments)]
        return [getattr(lm, method)(requests, disable_tqdm=True) for lm in (ours, stock)]

    pairs = [(text, " đúng vậy") for text in ["", *TEXTS]]
    assert_close(*both("loglikelihood", pairs), atol=1e-3, rtol=0)
    assert_close(*both("loglikelihood_rolling", [(" ".join(TEXTS * 6),)]), atol=1e-2, rtol=0)
    stop = tokenizer.decode(greedy(llama, tokenizer.encode(TEXTS[1]))[3])
    options = {"until": [stop], "max_gen_toks": 8}
    found, expected = both("generate_until", [(text, options) for text in TEXTS])
    assert found == expected
    assert all(found)
