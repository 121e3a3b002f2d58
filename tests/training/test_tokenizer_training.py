import pytest
from training_data import chats, sentences, write_json_lines

import sai
from sai.cli import main


@pytest.fixture
def command(tmp_path):
    # SentencePiece proposes a word as a piece only if it has seen it go on in several ways.
    texts = [f"{text} VIỆT, Việt. 2024\nNghiêngnghiêng" for text in map(str.upper, sentences(200))]
    records = [*({"text": text} for text in texts), *({"messages": chat} for chat in chats(5))]
    data = write_json_lines(tmp_path / "a.jsonl", records)
    return ["tokenizer", data, "--out", str(tmp_path / "tokenizer")]


def test_a_trained_tokenizer_has_sais_format(tmp_path, command):
    assert main([*command, "--vocab-size", "300", "--sample-lines", "150"]) == 0
    tokenizer = sai.SAITokenizer.from_pretrained(tmp_path / "tokenizer")
    pieces = tokenizer.convert_ids_to_tokens(list(range(300)))
    learned = pieces[5 + 256 :]
    assert pieces[:5] == ["[UNK]", "[BOS]", "[EOS]", "<|im_start|>", "<|im_end|>"]
    assert "▁việt" in learned
    assert all(piece == piece.lower() and len(piece) <= 8 for piece in learned)
    assert tokenizer.tokenize("2024\n") == ["▁", "2", "0", "2", "4", "<0x0A>"]
    text = "hà  nội\n😀 ½ "
    assert tokenizer.decode(tokenizer.encode(text), skip_special_tokens=True) == text


def test_too_little_data_is_explained(tmp_path, command, capsys):
    assert main(command) == 1
    assert "cannot learn 10,000 pieces from this data: Vocabulary" in capsys.readouterr().err
    assert not (tmp_path / "tokenizer").exists()


def test_overwrite_replaces_a_tokenizer_and_never_a_model(tmp_path, command, capsys):
    command += ["--vocab-size", "300", "--sample-lines", "150", "--overwrite"]
    assert main(command) == main(command) == 0
    (tmp_path / "tokenizer/model.safetensors").write_text("weights")
    assert main(command) == 1
    assert "is not a tokenizer" in capsys.readouterr().err
    assert (tmp_path / "tokenizer/model.safetensors").read_text() == "weights"
