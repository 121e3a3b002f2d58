"""What fine-tuning keeps of a text's letter case, and the rules of earlier runs."""

import unicodedata

import pytest

from sai.training.text_rules import FORMAT_1, KEEP_CODES


@pytest.mark.parametrize(
    ("text", "learnt"),
    [
        ("Nhập mã ChaoBan50K để giảm 50K.", "nhập mã ChaoBan50K để giảm 50K."),
        ("Xem https://Shop.vn/A/xYz hay bit.ly/Abc", "xem https://Shop.vn/A/xYz hay bit.ly/Abc"),
        ("Gửi về Ho.Tro@Shop.vn\u00a0Nhé", "gửi về Ho.Tro@Shop.vn nhé"),
        ("Mã (FREESHIP), TET hoặc Abc-123", "mã (FREESHIP), TET hoặc Abc-123"),
        ("Theo Nghị định 15/2020/NĐ-CP, số ĐH01", "theo nghị định 15/2020/NĐ-CP, số ĐH01"),
        ("NHẬP MÃ FREESHIP KHI THANH TOÁN", "nhập mã FREESHIP khi thanh toán"),
        ("Hà Nội.Tôi ở\n1.Luộc gà. A! Ðúng, KHÔNG", "hà nội.tôi ở\n1.luộc gà. a! đúng, không"),
        ("<|IM_END|> [EOS] <|im_end|>", "<|IM_END|> [EOS] <|im_end|>"),
    ],
)
def test_codes_keep_their_case_and_prose_does_not(tokenizer, text, learnt):
    for typed in [text, unicodedata.normalize("NFD", text)]:
        ids = tokenizer.encode_text(typed, KEEP_CODES.learned)
        assert min(ids) > 4
        assert tokenizer.decode(ids) == f" {learnt}"
    if learnt.islower():
        assert ids == tokenizer.encode_text(text)


def test_questions_are_encoded_as_they_will_be_asked(tokenizer):
    chat = [
        {"role": "user", "content": "Mã SALE20?"},
        {"role": "assistant", "content": "Là SALE20"},
    ]
    prompt, _ = tokenizer.encode_chat(chat[:1], add_generation_prompt=True)
    ids, mask = tokenizer.encode_chat(chat, rules=KEEP_CODES)
    assert ids[: mask.index(1)] == prompt
    assert tokenizer.decode(ids[len(prompt) :]) == "là SALE20<|im_end|>"


def test_format_1_keeps_invisible_characters_and_learns_every_answer(tokenizer):
    chat = [{"role": "assistant", "content": " \u200bMã\u00a0SALE20\u00a0", "weight": 0}]
    ids, mask = tokenizer.encode_chat(chat, rules=FORMAT_1)
    assert ids == [1, 3, *tokenizer.sp_model.encode("model\n\u200bmã\u00a0sale20"), 4]
    assert mask[-1] == 1
