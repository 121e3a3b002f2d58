import gzip
import io
import signal
import subprocess
import sys

import pytest

from sai.files import text
from sai.files.output import new_file, new_folder
from sai.files.output_kinds import OutputKind
from sai.files.text import read_json_lines, read_lines

LINES = [(1, "xin chào"), (2, ""), (3, "tạm\u2028biệt")]
ANY = OutputKind("an output", lambda path: True, ".*")
CLEAN = "xin chào\n\ntạm\u2028biệt\n".encode()


@pytest.mark.parametrize(
    "data",
    [
        CLEAN,
        CLEAN[:-1],
        b"\xef\xbb\xbf" + CLEAN,
        *(CLEAN.replace(b"\n", end) for end in [b"\r\n", b"\r"]),
    ],
    ids=["clean", "no final newline", "BOM", "CRLF", "CR"],
)
def test_lines_from_a_file_a_gzip_and_standard_input(tmp_path, monkeypatch, data):
    (tmp_path / "a.txt").write_bytes(data)
    (tmp_path / "a.GZ").write_bytes(gzip.compress(data))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data), encoding="ascii"))
    for path in [tmp_path / "a.txt", tmp_path / "a.GZ", "-"]:
        assert list(read_lines(path)) == LINES
    assert not sys.stdin.closed


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.jsonl", b'1\n\n{"a":\n', r"a.jsonl, line 3: expected one JSON value"),
        ("a.jsonl", b"[" * 100_000, r"line 1: expected one JSON value"),
        ("a.jsonl", '1\n"chào"\n'.encode("cp1258"), r"a.jsonl, line 2: not UTF-8"),
        ("a.jsonl", '"chào"\n'.encode("utf-16"), r"a.jsonl.*UTF-8"),
        ("a.gz", b"plain text", r"a.gz.*gzip"),
        ("a.gz", gzip.compress(b"1\n" * 100)[:-9], r"a.gz.*gzip"),
    ],
    ids=["bad JSON", "deep JSON", "Windows-1258", "UTF-16", "not gzip", "cut gzip"],
)
def test_a_bad_file_is_named(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(ValueError, match=message):
        list(read_json_lines(tmp_path / name))


def test_verbatim_lines_join_to_the_file(tmp_path):
    lines = ["\ufeffmột\r\n", "\n", "hai\r", "ba"]
    (tmp_path / "a.txt").write_bytes("".join(lines).encode())
    assert list(read_lines(tmp_path / "a.txt", verbatim=True)) == list(enumerate(lines, 1))


def test_json_lines_keep_their_numbers_past_blank_lines(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"a": 1}\n \n\n[2]\n')
    assert list(read_json_lines(tmp_path / "a.jsonl")) == [(1, {"a": 1}), (4, [2])]


def test_a_line_may_reach_the_limit_but_not_pass_it(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MAX_LINE_BYTES", 4)
    (tmp_path / "a.txt").write_text("abc\nabcd\n")
    lines = read_lines(tmp_path / "a.txt")
    assert next(lines) == (1, "abc")
    with pytest.raises(ValueError, match="line 2: longer than 4"):
        next(lines)


def listing(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


@pytest.fixture(params=["file", "folder"])
def write(request, tmp_path):
    """Write one text as tmp_path/out, or as the only file in it; `during` runs before the end."""

    def write(content, overwrite=False, during=lambda: None):
        create = new_file if request.param == "file" else new_folder
        with create(tmp_path / "out", overwrite, ANY) as draft:
            (draft / content if draft.is_dir() else draft).write_text(content)
            during()

    return write


def test_an_output_is_replaced_only_on_request(tmp_path, write):
    write("old")
    with pytest.raises(FileExistsError, match="--overwrite"):
        write("new")
    assert list(listing(tmp_path).values()) == ["old"]
    write("new", overwrite=True)
    assert list(listing(tmp_path).values()) == ["new"]
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_an_interruption_keeps_the_old_output_and_leaves_no_draft(tmp_path, write):
    def interrupt():
        raise KeyboardInterrupt

    write("old")
    with pytest.raises(KeyboardInterrupt):
        write("new", overwrite=True, during=interrupt)
    assert list(listing(tmp_path).values()) == ["old"]
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_two_runs_do_not_write_one_output(tmp_path, write):
    def second_run():
        with pytest.raises(OSError, match="another run is writing"):
            write("second")

    write("first", during=second_run)
    assert list(listing(tmp_path).values()) == ["first"]


def test_if_a_file_appears_meanwhile_both_are_kept(tmp_path, write):
    with pytest.raises(OSError, match="finished output is kept at"):
        write("slow", during=lambda: (tmp_path / "out").write_text("quick"))
    assert sorted(listing(tmp_path).values()) == ["quick", "slow"]
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("moment", ["while writing", "between the renames"])
def test_after_a_kill_the_next_run_finds_the_old_output_and_leaves_no_draft(tmp_path, moment):
    script = """if True:
        import os, pathlib, signal, sys
        from sai.files.output import new_folder
        from sai.files.output_kinds import OutputKind
        kill = pathlib.Path.replace = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        with new_folder(sys.argv[1], True, OutputKind("an output", bool, "text")) as draft:
            (draft / "text").write_text("new")
            if sys.argv[2] == "while writing":
                kill()"""
    with new_folder(tmp_path / "out") as draft:
        (draft / "text").write_text("old")
    killed = subprocess.run([sys.executable, "-c", script, tmp_path / "out", moment])
    assert killed.returncode == -signal.SIGKILL
    with pytest.raises(KeyboardInterrupt), new_folder(tmp_path / "out", True, ANY):
        raise KeyboardInterrupt
    assert listing(tmp_path) == {"out/text": "old"}
    assert not list(tmp_path.glob(".*"))


def test_folders_that_are_never_replaced(tmp_path, monkeypatch):
    for name in ["clone/.git", "project/inside"]:
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project/inside")
    for name in ["clone", "project"]:
        with pytest.raises(OSError, match="cannot be replaced"), new_folder(tmp_path / name, True):
            pass


def test_a_file_and_a_folder_do_not_replace_each_other(tmp_path):
    (tmp_path / "file").write_text("kept")
    with pytest.raises(OSError, match="is a file"), new_folder(tmp_path / "file", True):
        pass
    with pytest.raises(OSError, match="is a folder"), new_file(tmp_path, True):
        pass
    assert listing(tmp_path) == {"file": "kept"}


def test_a_link_is_followed_and_parents_are_made(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "a/b")
    with new_folder(tmp_path / "link") as draft:
        (draft / "x").write_text("x")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "a/b/x").read_text() == "x"


SAVED = {
    "weights": "1",
    "modeling_sai.py": "from .renamed_since import a\ntry:\n    from .fast import b",
    "renamed_since.py": "from .modeling_sai import c\nfrom .missing import d",
    "fast.py": "",
    "__pycache__/fast.pyc": "",
    ".cache/huggingface/download/weights.lock": "",
    ".DS_Store": "",
}
MODEL = OutputKind("a model", lambda folder: int((folder / "weights").read_text()), "weights")


def fill(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    return folder


def test_an_earlier_output_is_replaced_with_its_code_and_litter(tmp_path):
    with new_folder(fill(tmp_path / "out", SAVED), True, MODEL) as draft:
        (draft / "weights").write_text("2")
    assert listing(tmp_path) == {"out/weights": "2"}


@pytest.mark.parametrize(
    "name", ["thesis.docx", "generate.py", "notes/weights", ".env", ".cache/mine", "README.md"]
)
def test_a_users_file_in_an_earlier_output_is_never_deleted(tmp_path, name):
    files = SAVED | {name: "mine"}
    out = fill(tmp_path / "out", files)
    with pytest.raises(FileExistsError, match=f"holds {name},"), new_folder(out, True, MODEL):
        pass
    assert listing(out) == files


def test_a_users_file_that_arrives_during_the_run_is_kept(tmp_path):
    out = fill(tmp_path / "out", SAVED)
    with pytest.raises(OSError, match="kept at"), new_folder(out, True, MODEL) as draft:
        (draft / "weights").write_text("2")
        (out / "notes.txt").write_text("mine")
    assert {"mine", "1", "2"} <= set(listing(tmp_path).values())


@pytest.mark.parametrize("files", [{"weights": "0"}, {"weights": "damaged"}, {"thesis.docx": ""}])
@pytest.mark.parametrize("kind", [MODEL, None])
def test_a_folder_of_another_kind_is_not_replaced(tmp_path, files, kind):
    out = fill(tmp_path / "out", files)
    with pytest.raises(FileExistsError) as refusal, new_folder(out, True, kind):
        pass
    assert "--overwrite" not in str(refusal.value)
    assert listing(out) == files
