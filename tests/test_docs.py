"""The manual's quick examples, run as typed."""

import re
import shlex

import pytest

import sai
from sai.cli import main

PAGES = [sai.STARTER / "README.md", *sorted((sai.STARTER / "docs").glob("*.md"))]
VIETNAMESE = re.compile("[àáảãạăâđèéẻẽẹêìíỉĩịòóỏõọôơùúủũụưỳýỷỹỵ\u1ea4-\u1ef1]")


def blocks(page, language):
    text = (sai.STARTER / page).read_text(encoding="utf-8")
    return re.findall(f"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param("README.md", marks=pytest.mark.remote_code),
        "docs/generate.md",
        "docs/bat-dau.md",
    ],
)
def test_the_python_examples_print_vietnamese(page, monkeypatch, capsys):
    monkeypatch.chdir(sai.STARTER)
    scope = {}
    for code in blocks(page, "python"):
        exec(code, scope)
        assert VIETNAMESE.search(capsys.readouterr().out)


def test_the_library_examples_end_with_a_merged_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope = {}
    for code in blocks("docs/libraries.md", "python"):
        exec(code.replace("path/to/the/clone", sai.STARTER.as_posix()), scope)
    model, tokenizer = sai.load("merged")
    assert VIETNAMESE.search(model.generate("Bạn tên gì?", tokenizer, max_new_tokens=20))


@pytest.mark.parametrize("page", ["README.md", "docs/bat-dau.md"])
def test_the_commands_that_need_no_files_print_vietnamese(page, capsys):
    lines = "".join(blocks(page, "bash")).splitlines()
    commands = [shlex.split(line, comments=True) for line in lines]
    quick = [words for words in commands if words[:1] == ["sai"] and len(words) == 3]
    assert len(quick) == 2
    for words in quick:
        assert main(words[1:]) == 0
        assert VIETNAMESE.search(capsys.readouterr().out)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
