"""What someone who trains on one small file sees while the run goes on."""

import re

from safetensors.torch import load_file
from training_data import sentences, write_json_lines, write_run

import sai
from sai.cli import main
from sai.training.checkpoints import last_checkpoint


def test_the_small_recipe_shows_its_progress_on_one_file(tmp_path, monkeypatch, capsys):
    (tmp_path / "poem.txt").write_text("\n".join(sentences(480, longest=8)), encoding="utf-8")
    run = tmp_path / "run"

    def interrupt_after_a_checkpoint(model):
        if last_checkpoint(run / "work" / "checkpoints" / "model"):
            raise KeyboardInterrupt

    monkeypatch.setattr(sai.SAIForCausalLM, "after_optimizer_step", interrupt_after_a_checkpoint)
    assert main(["train", "small", "--data", str(tmp_path / "poem.txt"), "--out", str(run)]) == 130
    shown = capsys.readouterr().err
    assert float(re.search(r"step 25: .* validation loss (\S+)", shown)[1]) < 4
    assert re.search(r"sample: \[.+\]", shown)
    assert "warning" not in shown
    assert (run / "loss.png").read_bytes().startswith(b"\x89PNG")

    checkpoint = last_checkpoint(run / "work" / "checkpoints" / "model")
    assert f"goes on from {checkpoint}" in shown
    options = ["--model", str(checkpoint), "--continue", "--max-new-tokens", "4"]
    assert main(["generate", "hà nội", *options]) == 0
    assert capsys.readouterr().out.strip()


def test_samples_do_not_change_the_run(tmp_path, capsys):
    weights = []
    for tokens in (0, 3):
        (tmp_path / str(tokens)).mkdir()
        option = ("[run]", f"[run]\nvalidate_every = 4\nsample_tokens = {tokens}")
        assert main(write_run(tmp_path / str(tokens), option)) == 0
        assert capsys.readouterr().err.count("sample: [") == (3 if tokens else 0)
        weights.append(load_file(tmp_path / str(tokens) / "run" / "sft" / "model.safetensors"))
    assert all(weights[0][name].equal(weights[1][name]) for name in weights[0])


def test_a_rising_validation_loss_is_named_once(tmp_path, capsys):
    changes = [("[run]", "[run]\nvalidate_every = 2"), ("steps = 5", "steps = 7")]
    arguments = write_run(tmp_path, *changes)
    write_json_lines(tmp_path / "text.jsonl", [{"text": "sông " * 2700 + "núi cá rau " * 100}])
    assert main([*arguments, "--stage", "pretrain"]) == 0
    assert capsys.readouterr().err.count("warning: the validation loss has risen") == 1


def test_holding_nothing_out_is_named(tmp_path, capsys):
    arguments = write_run(tmp_path, ("[run]", "[run]\nsample_tokens = 2"))
    write_json_lines(tmp_path / "text.jsonl", ({"text": text} for text in sentences(5)))
    assert main([*arguments, "--stage", "pretrain"]) == 0
    shown = capsys.readouterr().err
    assert "warning: nothing was held out" in shown
    assert shown.count("sample: [") == 1
