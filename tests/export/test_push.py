"""The real huggingface_hub client against a Hub on loopback."""

import shutil

import pytest
from axk2_models import tiny_axk2
from hub_stand_in import READ_TOKEN, WRITE_TOKEN, Repository
from transformers import AutoModelForCausalLM, AutoTokenizer

import sai
from sai.cli import main
from sai.export import push
from sai.export.formats import export_hub


@pytest.fixture
def unproven(monkeypatch):
    """Skip the clean process, which takes seconds, where a test is about the upload."""
    monkeypatch.setattr(push, "prove_it_runs", lambda folder: None)


@pytest.mark.remote_code
def test_push_then_load_by_id(hub, checkpoint, tmp_path, capsys):
    source = shutil.copytree(checkpoint, tmp_path / "run")
    for private in ["data.jsonl", "optimizer.pt", ".env", "notes.py", "work/tokens.bin"]:
        (source / private).parent.mkdir(exist_ok=True)
        (source / private).write_text("secret-of-the-user")

    assert main(["push", "tiny", "--model", str(source)]) == 0
    assert capsys.readouterr().out == f"{hub.url}/lan/tiny\n"
    repository = hub.repositories["lan/tiny"]
    assert repository.private
    assert repository.commits == 1
    assert b'model_id = "lan/tiny"' in repository.files["README.md"]
    for secret in ["secret-of-the-user", WRITE_TOKEN, str(tmp_path)]:
        assert not any(secret.encode() in data for data in repository.files.values())

    remote = AutoModelForCausalLM.from_pretrained("lan/tiny", trust_remote_code=True)
    remote_tokenizer = AutoTokenizer.from_pretrained("lan/tiny", trust_remote_code=True)
    assert type(remote).__module__.startswith("transformers_modules.")
    model, tokenizer = sai.load(checkpoint, "cpu")
    expected = model(**tokenizer("Xin chào", return_tensors="pt")).logits
    assert remote(**remote_tokenizer("Xin chào", return_tensors="pt")).logits.equal(expected)

    export_hub("lan/tiny", tmp_path / "again")
    assert (tmp_path / "again/model.safetensors").read_bytes() == repository.files[
        "model.safetensors"
    ]


def test_axk2_goes_to_the_hub_in_its_native_format_only(hub, tokenizer, tmp_path, refused):
    tiny_axk2(vocab_size=len(tokenizer)).save_pretrained(tmp_path / "axk2")
    tokenizer.save_pretrained(tmp_path / "axk2")
    assert main(["push", "lan/moe", "--model", str(tmp_path / "axk2")]) == 0
    files = hub.repositories["lan/moe"].files
    assert b"SK Telecom" in files["README.md"]
    assert b"auto_map" not in files["config.json"]
    native = AutoModelForCausalLM.from_pretrained("lan/moe", trust_remote_code=False)
    assert type(native).__module__.startswith("transformers.models.axk2")

    for kind, out in [("llama", tmp_path / "out"), ("gguf", tmp_path / "out.gguf")]:
        error = refused("export", "--model", tmp_path / "axk2", "--format", kind, "--out", out)
        assert "axk2" in error
        assert "--format hub" in error
        assert not out.exists()


def test_a_folder_that_does_not_run_is_not_uploaded(hub, checkpoint, monkeypatch, refused):
    def broken_export(source, folder, **options):
        export_hub(source, folder, **options)
        (folder / "SwiGLU.py").unlink()

    monkeypatch.setattr(push, "export_hub", broken_export)
    error = refused("push", "lan/tiny", "--model", checkpoint)
    assert "nothing was uploaded" in error
    assert "SwiGLU.py" in error
    assert not hub.repositories


@pytest.mark.usefixtures("unproven")
class TestUpload:
    def test_dry_run_lists_the_files_and_needs_no_token(self, hub, checkpoint, monkeypatch, capsys):
        assert main(["push", "lan/real", "--model", str(checkpoint), "--public"]) == 0
        assert not hub.repositories["lan/real"].private
        monkeypatch.delenv("HF_TOKEN")
        capsys.readouterr()
        assert main(["push", "lan/dry", "--model", str(checkpoint), "--dry-run"]) == 0
        listed = capsys.readouterr().out.split()[1::2]
        assert {*listed, ".gitattributes"} == set(hub.repositories["lan/real"].files)
        assert "lan/dry" not in hub.repositories

    def test_an_existing_model_is_replaced_only_on_request(self, hub, checkpoint, refused):
        names = ["README.md", "adapter_config.json", "pytorch_model.bin", "training.json"]
        old = dict.fromkeys(names, b"old")
        repository = hub.repositories["lan/tiny"] = Repository(True, old | {"plot.png": b"mine"})
        assert "--overwrite" in refused("push", "lan/tiny", "--model", checkpoint)
        assert repository.commits == 0

        assert main(["push", "lan/tiny", "--model", str(checkpoint), "--overwrite"]) == 0
        assert b"old" not in repository.files.values()
        assert repository.files["plot.png"] == b"mine"
        assert repository.commits == 1

    def test_the_starter_is_not_pushed_in_place_of_a_folder(
        self, hub, checkpoint, monkeypatch, refused
    ):
        monkeypatch.chdir(checkpoint.parent)
        for repo_id in [checkpoint.name, f"lan/{checkpoint.name}"]:
            assert f"add --model {checkpoint.name}" in refused("push", repo_id)
        assert not hub.repositories

    def test_a_public_repository_needs_public(self, hub, checkpoint, refused):
        hub.repositories["lan/tiny"] = Repository(private=False)
        assert "--public" in refused("push", "lan/tiny", "--model", checkpoint, "--overwrite")
        assert hub.repositories["lan/tiny"].commits == 0

    def test_a_failed_upload_commits_nothing_and_can_be_repeated(self, hub, checkpoint, capsys):
        hub.storage_is_full = True
        assert main(["push", "lan/tiny", "--model", str(checkpoint)]) == 1
        assert "StorageFull" in capsys.readouterr().err.splitlines()[-1]
        assert hub.repositories["lan/tiny"].commits == 0
        hub.storage_is_full = False
        assert main(["push", "lan/tiny", "--model", str(checkpoint)]) == 0

    @pytest.mark.parametrize(
        ("token", "repo_id", "cause"),
        [
            ("", "lan/tiny", "no Hugging Face token"),
            ("hf_expired", "lan/tiny", "refused the token"),
            (READ_TOKEN, "lan/tiny", "may not write to lan/tiny"),
            (WRITE_TOKEN, "another/tiny", "may not write to another/tiny"),
            (WRITE_TOKEN, "a/b/c", "a/b/c"),
        ],
    )
    def test_refusals(self, hub, checkpoint, monkeypatch, refused, token, repo_id, cause):
        monkeypatch.setenv("HF_TOKEN", token)
        assert cause in refused("push", repo_id, "--model", checkpoint)
        assert not hub.repositories

    def test_no_network(self, hub, checkpoint, refused):
        hub.shutdown()
        hub.server_close()
        assert f"cannot reach {hub.url}" in refused("push", "lan/tiny", "--model", checkpoint)
