"""`sai generate` and `sai info`, against the Python interface."""

import gzip
import io
import json
import subprocess
import sys
import unicodedata
from dataclasses import fields

import pytest
from models import tiny_model

import sai
from sai.cli import decoding, main
from sai.faq import Row
from sai.search_options import SearchOptions
from sai.teaching import teach_rows

PROMPTS = ["Hà Nội là gì?", "Hãy kể cho tôi nghe về lịch sử của thành phố Huế", "[1] Phở, bún?"]
SHORT = ["--max-new-tokens", "6"]


@pytest.fixture(scope="module")
def model():
    """Random weights make the answer depend on every token of the prompt."""
    return tiny_model(max_seq_len=64)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, model, tokenizer):
    folder = tmp_path_factory.mktemp("model")
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.fixture
def run(folder, capsys, monkeypatch):
    def run(*arguments, stdin=b"", command="generate"):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        capsys.readouterr()
        status = main([command, "--model", folder, "--device", "cpu", *map(str, arguments)])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def answer(model, tokenizer):
    return lambda prompt, **options: model.generate(prompt, tokenizer, max_new_tokens=6, **options)


def test_the_starter_is_the_default(starter, tokenizer, capsys):
    assert main(["generate", PROMPTS[0], "--device", "cpu"]) == 0
    assert capsys.readouterr().out == starter.generate(PROMPTS[0], tokenizer) + "\n"


@pytest.mark.parametrize(
    "options",
    [
        {"system": "Trả lời ngắn", "beam_size": 2, "penalty": 3, "no_repeat_ngram": 1},
        {"temperature": 0.9, "top_k": 50, "top_p": 0.9, "seed": 7},
    ],
)
def test_options_reach_the_search(run, answer, options):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    assert run(PROMPTS[0], *SHORT, *flags) == (0, answer(PROMPTS[0], **options) + "\n", "")


def test_every_search_option_has_a_flag():
    assert {field.name for field in fields(SearchOptions)} == {*decoding.OPTIONS, "allowed_tokens"}


def test_stop_may_be_repeated(run, answer):
    stop = answer(PROMPTS[0], beam_size=1)[-4:]
    _, out, _ = run(PROMPTS[0], *SHORT, "--beam-size=1", "--stop", stop, "--stop", "@@")
    assert out == answer(PROMPTS[0], beam_size=1, stop=[stop]) + "\n"
    assert stop not in out


def test_int8(run, folder):
    model, tokenizer = sai.load(folder, "cpu")
    expected = model.quantize("int8").generate("xin", tokenizer, max_new_tokens=6, details=True)
    assert json.loads(run("xin", *SHORT, "--int8", "--json")[1])["score"] == expected.score


def test_standard_input_is_one_prompt(run, answer):
    _, out, _ = run(*SHORT, "--json", stdin="\ufeffdòng một\r\ndòng hai\r\n".encode())
    expected = answer("dòng một\ndòng hai", details=True)
    found = json.loads(out)
    assert (found["text"], found["token_ids"]) == (expected.text, expected.token_ids)
    assert (found["prompt_tokens"], found["finish_reason"]) == (expected.prompt_tokens, "length")


def test_a_file_is_answered_in_order_across_windows(run, answer, monkeypatch):
    monkeypatch.setattr("sai.cli.generate.WINDOW", 2)
    expected = "".join(answer(prompt) + "\n" for prompt in PROMPTS)
    assert run("--input", "-", *SHORT, stdin="\n".join(PROMPTS).encode()) == (0, expected, "")


def test_a_file_as_people_save_it(run, answer, tmp_path):
    text = "\ufeff\r\n" + " \r\n\r\n".join(unicodedata.normalize("NFD", p) for p in PROMPTS)
    (path := tmp_path / "prompts.txt.gz").write_bytes(gzip.compress(text.encode()))
    rows = map(json.loads, run("--input", path, "--json", *SHORT)[1].splitlines())
    expected = zip([2, 4, 6], answer(PROMPTS), strict=True)
    assert [(row["line"], row["text"]) for row in rows] == list(expected)


def test_a_spreadsheet_is_read_by_its_header(run, answer, tmp_path):
    text = f'Khảo sát\nID;Câu hỏi;Trả lời\n007;{PROMPTS[0]};a\n;;\nNA;"một\nhai";b\n'
    (path := tmp_path / "câu hỏi.CSV").write_text(text, encoding="utf-8-sig")
    rows = map(json.loads, run("--input", path, "--json", *SHORT)[1].splitlines())
    expected = zip([3, 5], ["007", "NA"], answer([PROMPTS[0], "một\nhai"]), strict=True)
    assert [(row["line"], row["id"], row["text"]) for row in rows] == list(expected)


def test_a_column_may_be_named(run, answer, tmp_path):
    (path := tmp_path / "a.csv").write_text(f"số,nội dung\n1,{PROMPTS[0]}", encoding="utf-8")
    _, out, _ = run("--input", path, "--question-column", "Nội dung", *SHORT)
    assert out == answer(PROMPTS[0]) + "\n"


def test_plain_text_is_continued(run, answer):
    expected = answer(PROMPTS, continue_text=True)
    assert expected != answer(PROMPTS)
    assert run(PROMPTS[0], "--continue", *SHORT)[1] == f"{expected[0]}\n"
    _, out, _ = run("--input", "-", "--continue", *SHORT, stdin="\n".join(PROMPTS).encode())
    assert out.splitlines() == expected


def test_score_prints_a_line_for_each_row(run, model, tokenizer, monkeypatch):
    monkeypatch.setattr("sai.cli.score.WINDOW_CHARACTERS", 20)
    rows = [{"id": "a", "text": PROMPTS[0], "context": "hỏi:"}, *PROMPTS[1:]]
    stdin = "\n".join(map(json.dumps, rows)).encode()
    _, out, _ = run("--input", "-", "--context", "chung", stdin=stdin, command="score")
    expected = model.score(PROMPTS, tokenizer, ["hỏi:", "chung", "chung"])
    assert list(map(json.loads, out.splitlines())) == [
        {
            "line": number + 1,
            **({} if number else {"id": "a"}),
            "text": PROMPTS[number],
            "log_probability": pytest.approx(found.log_probability),
            "token_count": found.token_count,
            "perplexity": pytest.approx(found.perplexity, rel=1e-4),
        }
        for number, found in enumerate(expected)
    ]


def test_score_takes_one_text_and_can_list_its_tokens(run, model, tokenizer):
    found = json.loads(run(PROMPTS[0], "--per-token", command="score")[1])
    assert found == {"text": PROMPTS[0], **vars(model.score(PROMPTS[0], tokenizer))}
    assert "give either a text" in run(command="score")[2]
    assert "holds no texts" in run("--input", "-", command="score")[2]


def test_json_lines(run, answer):
    chat = [
        {"role": "system", "content": "của chat"},
        {"role": "user", "content": "a"},
        {"role": "assistant", "content": "b"},
        {"role": "user", "content": "c"},
    ]
    rows = [
        {"id": "q1", "prompt": "một\nhai", "messages": None},
        {"Prompt": "ba", "system": "của dòng"},
        {"messages": chat},
        chat,
        "bốn",
    ]
    stdin = "\n".join(map(json.dumps, rows)).encode()
    _, out, _ = run("--input", "-", "--json", "--system", "chung", *SHORT, stdin=stdin)
    found = list(map(json.loads, out.splitlines()))
    expected = [
        answer(prompt, system=system, details=True).score
        for prompt, system in [
            ("một\nhai", "chung"),
            ("ba", "của dòng"),
            (chat, None),
            (chat, None),
            ("bốn", "chung"),
        ]
    ]
    assert [row["score"] for row in found] == pytest.approx(expected, abs=1e-4)
    assert [row.get("id") for row in found] == ["q1", None, None, None, None]


def test_an_answer_of_several_lines_takes_one(run, monkeypatch):
    monkeypatch.setattr("sai.generate.decode", lambda *_: "một\nhai")
    assert run("--input", "-", *SHORT, stdin=b"a\nb")[1] == "một hai\nmột hai\n"


def test_control_characters_do_not_reach_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    decoding.show("a\x1b[2J\x9b\tb\n")
    assert capsys.readouterr().out == "a[2J\tb\n"


@pytest.mark.parametrize(
    ("arguments", "stdin", "cause"),
    [
        ([""], b"", "the prompt is empty"),
        ([], b"", "the prompt is empty"),
        ([], b"a\n" * 600_000, "over 1,000,000 characters"),
        (["a\udcff"], b"", "surrogate"),
        (["a " * 70], b"", "context of 64"),
        (["a", "--beam-size", "0"], b"", "beam_size must be"),
        (["a", "--beam-size", "1000000"], b"", "beam_size must be"),
        (["a", "--threshold", "0.5"], b"", "is for a bot"),
        (["a", "--continue", "--system", "b"], b"", "no system text"),
        (["--input", "-", "--continue", "--system", "b"], b"a", "line 1: --continue takes plain"),
        (["a", "--beams", "2"], b"", "--beams"),
        (["a", "--device", "gpu"], b"", "no device 'gpu'"),
        (["a", "--model", "./nowhere"], b"", "neither a folder nor"),
        (["a", "--input", "-"], b"", "not both"),
        (["--input", "nowhere.txt"], b"", "nowhere.txt"),
        (["--input", "-"], b"\n \n", "holds no prompts"),
        (["--input", "-"], b"a\n\xff\n", "line 2: not UTF-8"),
        (["--input", "-"], b"a\n" + b"a " * 70, "line 2: the prompt takes"),
        (["--input", "-"], b'{"prompt": "a"}\nb', "line 2: expected one JSON value"),
        (["--input", "-"], b'[\n{"prompt": "a"}\n]', "line 1: expected one JSON value"),
        (["--input", "-"], b'{"user": "lan"}', "found are `user`"),
        (["--input", "questions.xls"], b"", "save it as .xlsx"),
        (["--input", "-"], b'{"prompt": 3}', "line 1: a prompt is a string"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gives_one_line_and_no_answers(run, arguments, stdin, cause):
    status, out, err = run(*arguments, stdin=stdin)
    assert status != 0
    assert out == ""
    assert cause in err
    assert err.count("\n") == 1


def test_a_missing_extra_names_its_install_command(monkeypatch, capsys, tmp_path):
    monkeypatch.setitem(sys.modules, "gguf", None)
    monkeypatch.delitem(sys.modules, "sai.export.gguf_network", raising=False)
    assert main(["export", "--format=gguf", f"--out={tmp_path / 'a.gguf'}"]) == 1
    assert capsys.readouterr().err.endswith('pip install ".[gguf]"\n')


def test_the_program_writes_only_its_result(folder):
    program = [sys.executable, "-c", "import sys, sai.cli; sys.exit(sai.cli.main())"]
    words = ["score", "xin chào", "--model", folder, "--device", "cpu"]
    done = subprocess.run([*program, *words], capture_output=True, encoding="utf-8", check=True)
    assert (json.loads(done.stdout)["text"], done.stderr) == ("xin chào", "")


def test_help_imports_nothing_heavy():
    code = "import sys, sai.cli; sai.cli.main(['generate', '--help']); print(*sys.modules)"
    words = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "--beam-size" in words
    assert not {"torch", "transformers", "numpy", "numba"} & set(words)


def test_a_taught_bot_answers_through_every_command(folder, tmp_path, capsys, monkeypatch):
    rows = [Row(("Mấy giờ mở cửa?",), "Từ 8h00."), Row(("Giá bao nhiêu?",), "1.190.000đ")]
    teach_rows(rows, model=folder, steps=0, device="cpu").save_pretrained(tmp_path)

    def run(*arguments, status=0):
        stdin = "".join(f"{row.questions[0]}\n" for row in rows).encode()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        capsys.readouterr()
        assert main([*arguments, "--model", str(tmp_path), "--device", "cpu"]) == status
        return capsys.readouterr()[status]

    assert run("generate", "--input", "-") == run("chat") == "Từ 8h00.\n1.190.000đ\n"
    first = json.loads(run("generate", "--input", "-", "--json").splitlines()[0])
    assert (first["line"], first["candidates"][0]["answer"]) == (1, "Từ 8h00.")
    asked = [run("generate", "giá bao", "--json", f"--threshold={least}") for least in (0, 1)]
    assert [json.loads(out)["kind"] == "answer" for out in asked] == [True, False]
    assert json.loads(run("info", "--json"))["answers"] == 2
    for refused in (["score", "a"], ["generate", "a", "--continue"]):
        assert "bot" in run(*refused, status=1)


def test_info(run, model):
    facts = json.loads(run("--json", command="info")[1])
    count = sum(parameter.numel() for parameter in model.parameters())
    assert (
        facts.items()
        >= {
            "parameters": count,
            "weight_bytes": 4 * count,
            "layers": 2,
            "kv_heads": 2,
            "context": 64,
            "device": "cpu",
            "operators": model.describe_operators(),
        }.items()
    )
    small = json.loads(run("--json", "--int8", command="info")[1])
    assert small["parameters"] == count < small["weight_bytes"] < 1.1 * count
    assert f"parameters      {count:,}\n" in run(command="info")[1]
