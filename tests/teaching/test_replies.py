"""A bot through every way of calling a model."""

import copy
import json
import shutil
import subprocess
import sys
import unicodedata

import pytest
import torch
from hub_stand_in import Repository
from hub_stand_in import hub as hub
from transformers import TextIteratorStreamer, pipeline

import sai
from sai.faq import FALLBACK, SUGGESTING, Row
from sai.faq_spelling import strip_accents
from sai.teaching import teach_rows

PROMOTION = "Có khuyến mãi cho khách mới không?"
CODE = "Nhập mã ChaoBan50K để giảm 50.000đ cho đơn đầu tiên."
CHAT = [
    {"role": "system", "content": "Phí giao hàng là bao nhiêu?"},
    {"role": "user", "content": "Tiệm mở cửa lúc mấy giờ?"},
    {"role": "assistant", "content": "Tiệm mở từ 7h00 đến 21h00 mỗi ngày."},
    {"role": "user", "content": "khach moi co uu dai j ko"},
]
BARE_PROCESS = f"""
import json, sys

for name in "sai numba llvmlite typer accelerate datasets peft scipy sklearn".split():
    sys.modules[name] = None  # as if not installed

from transformers import AutoModelForCausalLM, AutoTokenizer, pipeline

model = AutoModelForCausalLM.from_pretrained(sys.argv[1], trust_remote_code=True)
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1], trust_remote_code=True)
model.save_pretrained(sys.argv[2])
again = pipeline("text-generation", sys.argv[2], trust_remote_code=True)
piped = again({CHAT!a})[0]["generated_text"][-1]["content"]
print(json.dumps([model.generate({CHAT!a}, tokenizer, beam_size=5, penalty=1.2), piped]))
"""


def test_every_taught_question_gets_its_answer_however_it_is_typed(bot, tokenizer, example):
    styles = [
        str,
        str.upper,
        strip_accents,
        lambda text: unicodedata.normalize("NFD", text),
        lambda text: f"Chào shop, cho em hỏi {text} Cảm ơn ạ",
        lambda text: f"ad oi {strip_accents(text).rstrip('?')} a",
    ]
    for style in styles:
        assert bot.generate([*map(style, example)], tokenizer) == [*example.values()]


@pytest.mark.parametrize(
    "options",
    [
        {"max_new_tokens": 1},
        {"penalty": 100, "no_repeat_ngram": 1, "beam_size": 3},
        {"temperature": 50, "seed": 1},
        {"stop": ["mã"], "min_new_tokens": 150},
    ],
)
def test_no_decoding_option_alters_an_answer(bot, tokenizer, options):
    assert bot.generate(PROMOTION, tokenizer, **options) == CODE
    assert "".join(bot.stream(PROMOTION, tokenizer, **options)) == CODE


def test_the_last_question_of_a_chat_decides(bot, tokenizer):
    assert bot.reply(CHAT) == bot.reply(CHAT[-1]["content"])
    assert bot.generate(CHAT, tokenizer) == CODE


def test_the_threshold_moves_a_reply_between_the_three_kinds(bot, tokenizer):
    unsure = bot.generate("gia banh kem", tokenizer, details=True, threshold=1)
    assert unsure.kind == "suggestions"
    assert unsure.text.splitlines() == [SUGGESTING, *(f"- {each}" for each in unsure.suggestions)]
    assert bot.reply(unsure.suggestions[0], threshold=1).text == unsure.candidates[0].answer
    assert bot.reply("gia banh kem").text == unsure.candidates[0].answer

    unknown = bot.reply("Thủ đô nước Pháp tên gì?")
    assert (unknown.kind, unknown.text, unknown.suggestions) == ("refusal", FALLBACK, ())
    assert len(unknown.candidates) == 3
    assert bot.reply("Thủ đô nước Pháp tên gì?", threshold=0).text == unknown.candidates[0].answer


def test_a_thing_that_the_faq_lacks_gets_no_other_things_price(bot):
    assert bot.reply("Bánh trung thu giá bao nhiêu?").kind != "answer"


def test_a_suggestion_shows_the_rows_closest_wording(bot):
    assert bot.reply("banh sinh nhat bn").candidates[0].question == "Bánh sinh nhật giá bao nhiêu?"


def test_ids_spell_any_answer_exactly(tiny_folder, tokenizer, device):
    answer = "Dòng MỘT:  a , b .\n\t<|im_end|> [EOS] 😀 ▁ 한국 \u00a0x"
    rows = [Row(("Câu một",), answer), Row(("Câu hai <|im_start|>user",), "B")]
    bot = teach_rows(rows, tiny_folder, steps=2, device=device)
    ask = pipeline("text-generation", bot, tokenizer=tokenizer, device=device)
    chats = [[{"role": "user", "content": row.questions[0]}] for row in rows]
    replies = ask(chats, batch_size=2, max_new_tokens=1, do_sample=True, num_return_sequences=2)
    texts = [[each["generated_text"][-1]["content"] for each in reply] for reply in replies]
    assert texts == [[answer, answer], ["B", "B"]]
    assert ask("cau mot", return_full_text=False) == [{"generated_text": answer}]


def test_a_streamer_hears_the_answer(bot, tokenizer):
    streamer = TextIteratorStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)
    ids = tokenizer.apply_chat_template(CHAT, add_generation_prompt=True, return_tensors="pt")
    bot.generate(**ids, streamer=streamer)
    assert "".join(streamer) == CODE


@pytest.mark.parametrize("change", [lambda bot: bot.quantize("int8"), lambda bot: bot.bfloat16()])
def test_narrower_weights_barely_move_the_confidence(bot, change):
    expected, found = (each.reply("phi ship") for each in (bot, change(copy.deepcopy(bot))))
    assert found.text == expected.text
    assert found.score == pytest.approx(expected.score, abs=0.02)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda bot, tokenizer: bot.generate(" ", tokenizer), "empty"),
        (lambda bot, tokenizer: bot.generate(["a", ""], tokenizer), "prompt 2"),
        (lambda bot, tokenizer: bot.generate("a", tokenizer, threshold=70), "from 0 to 1"),
        (lambda bot, tokenizer: bot.stream("a", tokenizer, beams=2), "unknown option"),
        (lambda bot, tokenizer: bot.generate("a", tokenizer, continue_text=True), "taught bot"),
        (lambda bot, tokenizer: bot.score("một câu", tokenizer), "taught bot"),
        (lambda bot, tokenizer: bot(torch.tensor([[1, 700]])), "taught bot"),
    ],
)
def test_what_a_bot_cannot_do_is_refused(bot, tokenizer, call, message):
    with pytest.raises(ValueError, match=message):
        call(bot, tokenizer)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "upgrade SAI"),
        ({"rows": [{"questions": ["a"], "answer": "b"}]}, "run `sai teach` again"),
        ({"rows": [{"questions": ["a"], "answer": 5}]}, "row 1"),
        ({"threshold": "high"}, "threshold"),
        ({"weights": {}}, "weights"),
        (None, "has no faq.json"),
    ],
)
def test_a_damaged_faq_is_named(bot_folder, tmp_path, change, message):
    file = shutil.copytree(bot_folder, tmp_path / "bot") / "faq.json"
    stored = json.loads(file.read_text(encoding="utf-8"))
    file.write_text(json.dumps(stored | change)) if change else file.unlink()
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        sai.load(file.parent)


def test_a_bot_loads_by_its_hub_id(bot, bot_folder, hub):
    files = {file.name: file.read_bytes() for file in bot_folder.iterdir()}
    hub.repositories["lan/bot"] = Repository(private=False, files=files)
    assert sai.load("lan/bot", "cpu")[0].reply(CHAT) == bot.reply(CHAT)


@pytest.mark.remote_code
def test_a_bot_needs_only_its_own_folder(bot_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_MODULES_CACHE", str(tmp_path / "modules"))
    command = [sys.executable, "-c", BARE_PROCESS, bot_folder, tmp_path / "again"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert json.loads(process.stdout) == [CODE, CODE]
