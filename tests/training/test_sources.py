import gzip
import json
import unicodedata

import datasets
import pytest
from training_data import sentences, write_json_lines

from sai.files.fields import Columns
from sai.files.text import read_json_items
from sai.training.sources import find_files, read_examples

PAIRS = [("Thủ đô là gì?", 'Hà Nội, "trái tim";\ncủa cả nước'), ("Một cộng một?", "2")]
CHATS = [[{"role": "user", "content": q}, {"role": "assistant", "content": a}] for q, a in PAIRS]
ROWS = 'Thủ đô là gì?{0}"Hà Nội, ""trái tim"";\ncủa cả nước"\nMột cộng một?{0}2\n'


def contents(location, *options):
    return [example.content for example in read_examples(str(location), *options)]


@pytest.mark.parametrize(
    "layout",
    [
        lambda q, a: {"prompt": q, "response": a, "id": 7},
        lambda q, a: {"Question": q, "ANSWER": a},
        lambda q, a: {"instruction": q, "input": "", "output": a, "text": "rendered"},
        lambda q, a: {"instruction": "", "history": [{"user": q, "model": a}]},
        lambda q, a: {
            "messages": [{"role": "user", "content": q}, {"role": "model", "content": a}]
        },
        lambda q, a: {"Q": q, "A": a},
        lambda q, a: {"tag": "x", "patterns": [q], "responses": [a, "Cũng vậy"]},
        lambda q, a: {
            "conversations": [{"from": "human", "value": q}, {"from": "gpt", "value": a}]
        },
        lambda q, a: {
            "conversations": [
                {"role": "user", "content": [{"type": "text", "text": q}]},
                {"role": "assistant", "content": [{"type": "text", "text": a}], "weight": 1},
            ]
        },
        lambda q, a: {
            "prompt": [{"role": "user", "content": q}],
            "completion": [{"role": "assistant", "content": a}],
        },
    ],
)
def test_every_chat_layout_in_every_format(tmp_path, layout):
    records = [layout(*pair) for pair in PAIRS]
    write_json_lines(tmp_path / "a.jsonl", records)
    write_json_lines(tmp_path / "b.json", records)
    (tmp_path / "c.JSONL.gz").write_bytes(gzip.compress((tmp_path / "a.jsonl").read_bytes()))
    (tmp_path / "d.json").write_text(json.dumps(records, indent=2))
    datasets.Dataset.from_list(records).to_parquet(tmp_path / "e[1].parquet")
    (tmp_path / "README.md").write_text("not data")
    assert contents(tmp_path) == CHATS * 5
    assert contents(tmp_path / "*.json") == CHATS * 2


def test_system_text_history_and_alpaca_input(tmp_path):
    turns = [{"user": q, "model": a} for q, a in PAIRS]
    records = [
        {"instruction": "Hãy ngắn gọn.", "history": turns},
        {"instruction": "Dịch:", "input": "cat", "output": "mèo", "history": [list(PAIRS[1])]},
    ]
    authors, alpaca = contents(write_json_lines(tmp_path / "a.jsonl", records))
    assert authors == [{"role": "system", "content": "Hãy ngắn gọn."}, *CHATS[0], *CHATS[1]]
    assert [message["content"] for message in alpaca] == [*PAIRS[1], "Dịch:\ncat", "mèo"]


@pytest.mark.parametrize(
    "text",
    [
        "question,answer\n" + ROWS.format(","),
        "\ufeffCâu hỏi;Trả lời\n" + ROWS.format(";"),
        "sep=;\n" + unicodedata.normalize("NFD", " CÂU HỎI ;câu trả lời\n") + ROWS.format(";"),
        "Hỏi đáp, tháng 3\n\nprompt\tresponse\t\n\t\t\n" + ROWS.format("\t") + "\n\n",
        ("question,answer\n" + ROWS.format(",")).replace("\n", "\r\n"),
    ],
)
def test_spreadsheets_as_people_save_them(tmp_path, text):
    (tmp_path / "faq.csv").write_bytes(text.encode())
    assert contents(tmp_path / "faq.csv") == CHATS


def test_an_empty_line_ends_a_text_document(tmp_path):
    (tmp_path / "a.txt").write_bytes("\ufeffmột\r\nhai\r\n \r\n\r\nba".encode())
    examples = list(read_examples(str(tmp_path / "a.txt")))
    assert [(e.where[-6:], e.content) for e in examples] == [
        ("line 1", "một\nhai"),
        ("line 5", "ba"),
    ]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jsonl", '{"text": "a"}\n\n{"txet": "b"}', "a.jsonl, line 3: .*`txet`; expected `text`"),
        ("a.jsonl", '{"text": "a"}\n{"text": ', "a.jsonl, line 2: expected one JSON"),
        ("a.jsonl", '{"text": ["a"]}', "line 1: `text` must be text"),
        ("a.jsonl", '{"text": "\\ud800"}', "line 1: .*surrogate"),
        ("a.jsonl", '{"messages": [{"role": "user", "content": "a"}]}', "line 1: .*no answer"),
        ("a.jsonl", '{"messages": [{"role": "bot", "content": "a"}]}', "line 1: .*role 'bot'"),
        ("a.json", '[\n{"text": "a"},\n\n 5\n]', "a.json, line 4: expected an object"),
        ("a.json", '[\n{"text": "a"},\n{"text" "b"}]', "a.json, line 3: not valid JSON"),
        ("a.json", '[{"text": "a"},', "cut short"),
        ("a.csv", 'question,answer\n"a\nb",c\nd,\n', "a.csv, line 4: the answer is empty"),
        ("a.csv", "question,answer\na,b, and c\n", "line 2: more cells"),
        ("a.csv", 'question,answer\na,"b\nc,d\n', "line 2: a cell starts with a quote"),
        ("a.csv", "id,type,body\n1,text,a\n2,text,b\n", "found are `id`, `type`, `body`"),
        ("a.csv", "text\n\n", "holds no documents"),
        ("a.jsonl", '{"question": "a", "answer": NaN}', "line 1: the answer is empty"),
        ("a.csv", "a,b\nc,d\n", "found are `a`, `b`"),
        (
            "a.csv",
            "Shop, 2024\nquestion;correct_answer\na;b",
            "`question`, `correct_answer`.*--answer-column",
        ),
        ("a.csv", "Q,A,B,C,key\n1+1,1,2,3,B", "found are `Q`, `A`, `B`"),
        (
            "a.csv",
            'history,ask,reply\n"[[""a"",""b""]]",c,d',
            "line 2: .*`ask`, `reply`.* last turn",
        ),
        (
            "a.jsonl",
            '{"history": [["a", "b"]], "question": "c"}',
            "`question`, which may be the last",
        ),
        ("a.jsonl", '{"question": "a", "answers": ["b", "c"]}', "must be text, not list"),
        ("a.jsonl", '{"question": "a", "choices": [{"text": "b"}]}', "`question`, `choices`"),
        ("a.json", '{"intents": [{"patterns": ["a"], "responses": []}]}', "item 1: the answer is"),
        ("a.txt", "một\nx\0i\0n\0", "a.txt, line 2: holds NUL"),
        ("a.jsonl", '{"text": "x\\u0000i\\u0000n"}', "a.jsonl, line 1: .*NUL"),
        ("a.json", '[\0{\0"\0', "a.json: holds NUL"),
        ("a.xlsx", "question,answer", "a.xlsx is not a readable Excel workbook"),
        ("a.csv", "question,answer,answer\na,b,c\n", "same name"),
        ("a.parquet", "text", "a.parquet: not a readable Parquet"),
    ],
)
def test_bad_data_is_reported_with_its_place(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=message):
        contents(tmp_path / name)


def test_a_mistyped_path_is_not_taken_for_a_hub_dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    assert find_files("someone/wiki:2023.vi@test") == []
    for location in ("data/chats", "elsewhere/chats.jsonl", "chats", "data", ""):
        with pytest.raises(FileNotFoundError, match="no data files"):
            find_files(location)


def test_a_folder_gives_each_file_once_and_names_what_it_leaves_out(tmp_path, caplog):
    for name in [
        "data/in/một.txt",
        "data/in/._một.txt",
        "data/giá.xls",
        "data/~$a.xlsx",
        "elsewhere/hai.txt",
    ]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name, encoding="utf-8")
    (tmp_path / "data/link").symlink_to(tmp_path / "elsewhere")
    for location in ["data", "data/**", "data/**/*", "data/*/*.txt"]:
        assert contents(tmp_path / location) == ["data/in/một.txt", "elsewhere/hai.txt"]
    assert caplog.text.count("left out: 1 (giá.xls)") == 3
    with pytest.raises(FileNotFoundError, match=r"save a spreadsheet as .xlsx"):
        contents(tmp_path / "data/giá.xls")


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.csv", "question,answer\n007,NA\n1e5,TRUE\n", [["007", "NA"], ["1e5", "TRUE"]]),
        ("a.csv", "User,Câu hỏi,Assistant,Trả lời\nLan,a,Mai,b\n", [["a", "b"]]),
        ("a.csv", "text,question,answer\na,,\n", [["a"]]),
        ("a.jsonl", '{"history": [["a", "b"]], "question": "", "answer": ""}', [["a", "b"]]),
        ("a.csv", 'Text\nHuế, cố đô\n"a; ""b"""\n', [["Huế, cố đô"], ['a; "b"']]),
        ("a.jsonl", '{"instruction": "a", "input": NaN, "output": 2}', [["a", "2"]]),
        ("a.jsonl", '{"instruction": "a", "context": "b", "response": "c"}', [["a\nb", "c"]]),
        ("a.jsonl", '{"system_prompt": "a", "question": "b", "response": "c"}', [["a", "b", "c"]]),
    ],
)
def test_a_cell_means_what_it_says(tmp_path, name, text, expected):
    (tmp_path / name).write_text(text, encoding="utf-8")
    assert [example.texts for example in read_examples(str(tmp_path / name))] == expected


@pytest.mark.parametrize("indent", [None, 1])
def test_a_json_array_may_be_larger_than_a_line_or_a_block(tmp_path, monkeypatch, indent):
    records = [{"text": text + '"], ['} for text in sentences(30)]
    whole = json.dumps(records, indent=indent, ensure_ascii=False)
    (tmp_path / "a.json").write_text(whole, encoding="utf-8-sig", newline="\r\n")
    lines = [2 + 3 * index if indent else 1 for index in range(30)]
    monkeypatch.setattr("sai.files.text.MAX_LINE_BYTES", 300)
    for block in range(1, 40):
        monkeypatch.setattr("sai.files.text.BLOCK_CHARACTERS", block)
        assert list(read_json_items(tmp_path / "a.json")) == list(zip(lines, records, strict=True))
    (tmp_path / "a.json").write_text(json.dumps(["a", "b" * 1000], indent=1))
    with pytest.raises(ValueError, match=r"line 3: .* over 300 characters"):
        contents(tmp_path / "a.json")


def turns(*messages):
    return {"messages": [{"role": role, "content": "a"} | more for role, more in messages]}


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (turns(("user", {}), ("assistant", {}), ("assistant", {})), "2 and 3 are both the assis"),
        (turns(("user", {}), ("assistant", {"weight": 0})), "no answer to learn"),
        (turns(("user", {}), ("assistant", {"weight": 0.5})), "message 2 has the weight 0.5"),
        (turns(("user", {}), ("assistant", {"content": None, "tool_calls": [{}]})), "2 is a tool"),
        (turns(("user", {}), ("tool", {})), "message 2 is a tool call"),
        (turns(("user", {"content": None})), "message 1 .* has values for `role`"),
        (turns(("user", {"content": [{"type": "image_url"}]})), "not text .image_url"),
        (turns(("user", {"content": "\u200b"}), ("assistant", {})), "the question is empty"),
    ],
)
def test_a_chat_that_cannot_be_learnt_is_refused_by_name(tmp_path, record, message):
    with pytest.raises(ValueError, match=f"line 1: .*{message}"):
        contents(write_json_lines(tmp_path / "a.jsonl", [record]))


def test_an_answer_keeps_a_weight_of_0(tmp_path):
    record = turns(("user", {}), ("assistant", {"weight": 0}), ("user", {}), ("assistant", {}))
    assert contents(write_json_lines(tmp_path / "a.jsonl", [record])) == [record["messages"]]


@pytest.mark.parametrize(
    "history",
    [
        [["a", "b"]],
        [{"user": "a", "model": "b"}],
        [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}],
    ],
)
def test_history_is_followed_by_the_last_turn(tmp_path, history):
    cell = json.dumps(history).replace('"', '""')
    (tmp_path / "a.csv").write_text(f'history,q,a\n"{cell}",c,d\n[],e,f\n')
    examples = read_examples(str(tmp_path / "a.csv"))
    assert [example.texts for example in examples] == [list("abcd"), list("ef")]


def test_each_wording_of_an_intent_is_a_chat(tmp_path):
    intents = [
        {"tag": "chào", "patterns": ["Chào", "Alo", ""], "responses": ["Chào bạn!", "Xin chào"]},
        {"tag": "không hiểu", "patterns": [], "responses": ["Xin lỗi"], "context": [""]},
        {"question": ["Mấy giờ?", "Khi nào?"], "answer": "8 giờ", "context": [""]},
    ]
    (tmp_path / "intents.json").write_text(json.dumps({"intents": intents}, indent=1))
    examples = read_examples(str(tmp_path / "intents.json"))
    assert [(example.where[-6:], *example.texts) for example in examples] == [
        ("item 1", "Chào", "Chào bạn!"),
        ("item 1", "Alo", "Chào bạn!"),
        ("item 3", "Mấy giờ?", "8 giờ"),
        ("item 3", "Khi nào?", "8 giờ"),
    ]


def test_columns_that_the_user_names(tmp_path):
    (tmp_path / "a.csv").write_text("Title,2024,\ntext,answer,Correct_Answer\na,wrong,b\n")
    write_json_lines(tmp_path / "b.jsonl", [turns(("user", {}), ("assistant", {}))])
    chats = contents(tmp_path, Columns("TEXT", "correct answer"))
    assert [[message["content"] for message in chat] for chat in chats] == [["a", "b"], ["a", "a"]]
    for mistyped in [Columns("txet", "answer"), Columns("text", "corect")]:
        with pytest.raises(
            ValueError, match=r"found are `text`, .*expected `t...` for the question"
        ):
            contents(tmp_path, mistyped)


def test_a_text_column_that_the_user_names_wins_over_a_chat(tmp_path):
    (tmp_path / "a.csv").write_text("question,answer,passage\na,b,c\n")
    assert contents(tmp_path, Columns(text="passage")) == ["c"]


def test_an_empty_answer_is_let_through_on_request_and_an_empty_row_never(tmp_path):
    (tmp_path / "a.csv").write_text("STT,question,answer\n1,a,\n2,,\n3,b,c \n")
    examples = read_examples(str(tmp_path / "a.csv"), empty_answers=True)
    assert [(e.where[-6:], *e.texts) for e in examples] == [
        ("line 2", "a", ""),
        ("line 4", "b", "c "),
    ]
