import itertools
import json
import os
import resource
import shutil
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from hub_stand_in import Repository, hub  # noqa: F401
from safetensors.torch import load_file, save_file
from training_data import sentences, write_json_lines, write_run

import sai
from sai.cli import main
from sai.training.checkpoints import last_checkpoint
from sai.training.models import new_config
from sai.training.recipe import read_recipe

NO_DROPOUT = ("dropout = 0.1", "dropout = 0.0")
SAI_COMMAND = Path(sys.executable).with_name("sai")
ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1"}


def weights(folder, stage="sft"):
    return load_file(folder / "run" / stage / "model.safetensors")


def report(folder, stage="sft"):
    return json.loads((folder / "run" / stage / "training.json").read_text(encoding="utf-8"))


def curves(folder):
    stages = report(folder)["stages"]
    return [loss for s in stages for _, loss in s["training_curve"] + s["validation_curve"]]


def run_option(line):
    return "[run]", f"[run]\n{line}"


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """Results are the same to the bit only with the same number of threads."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    assert main(write_run(folder)) == 0
    return folder


@pytest.fixture(scope="module")
def without_dropout(tmp_path_factory):
    folder = tmp_path_factory.mktemp("without_dropout")
    assert main(write_run(folder, NO_DROPOUT)) == 0
    return folder


def test_each_stage_leaves_a_model_with_its_history(unbroken):
    for stage in ("pretrain", "sft"):
        model, tokenizer = sai.load(unbroken / "run" / stage, "cpu")
        assert model.generation_config.eos_token_id == [2, 4]
        assert tokenizer.chat_template
        assert (unbroken / "run" / stage / "loss.png").read_bytes().startswith(b"\x89PNG")
    facts = report(unbroken)
    first, second = facts["stages"]
    assert (facts["tokens"], facts["credits"]) == (5 * 64 + 3 * 256, ["Made up: CC0"])
    assert first["training_loss"] < first["training_curve"][0][1] - 0.2
    assert second["validation_loss"] < first["validation_loss"]
    assert second["sources"]["chats"]["held_out"] == 2
    assert str(unbroken) not in json.dumps(facts)
    assert not list((unbroken / "run").rglob("checkpoint-*"))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and SIGKILL")
def test_after_sigkills_the_same_command_ends_with_the_same_weights(tmp_path, unbroken):
    script = Path(__file__).with_name("kill_and_resume.py")
    subprocess.run([sys.executable, script, *write_run(tmp_path)], check=True, env=ONE_THREAD)
    torch.testing.assert_close(weights(tmp_path), weights(unbroken), rtol=0, atol=0)
    assert curves(tmp_path) == curves(unbroken)
    assert not list(tmp_path.rglob(".sai-draft-*"))


@pytest.mark.parametrize(
    "program",
    [["--no-python", SAI_COMMAND], [Path(__file__).with_name("fsdp_on_cpu.py")]],
    ids=["ddp", "fsdp"],
)
def test_two_processes_give_the_losses_of_one(tmp_path, without_dropout, program):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", f"--master-port={port}"]
    arguments = write_run(tmp_path, NO_DROPOUT, run_option("micro_batch_tokens = 64"))
    command = [sys.executable, *launch, *program, *arguments]
    subprocess.run(command, check=True, env=ONE_THREAD, cwd=tmp_path, timeout=400)
    assert report(tmp_path)["stages"][1]["processes"] == 2
    assert curves(tmp_path) == pytest.approx(curves(without_dropout), abs=1e-4)


@pytest.mark.parametrize(
    "option", ["micro_batch_tokens = 1", "activation_checkpointing = true", "compile = true"]
)
def test_how_the_work_is_done_does_not_change_the_losses(tmp_path, without_dropout, option):
    graphs = []

    def backend(graph, inputs):  # Inductor's C++ compiler would take a minute
        graphs.append(graph)
        return graph

    with torch.compiler.set_stance(force_backend=backend):
        assert main(write_run(tmp_path, NO_DROPOUT, run_option(option))) == 0
    assert curves(tmp_path) == pytest.approx(curves(without_dropout), abs=1e-4)
    assert bool(graphs) == option.startswith("compile")


def test_bf16_arithmetic_and_fp16_storage_stay_close(tmp_path, without_dropout):
    storage = ("credits", 'store_dtype = "float16"\ncredits')
    assert main(write_run(tmp_path, NO_DROPOUT, storage, ('"fp32"', '"bf16"'))) == 0
    assert curves(tmp_path) != curves(without_dropout)
    assert curves(tmp_path) == pytest.approx(curves(without_dropout), abs=0.05)
    assert {tensor.dtype for tensor in weights(tmp_path).values()} == {torch.float16}
    assert sai.load(tmp_path / "run" / "sft", "cpu")[0].dtype == torch.float32


@pytest.mark.parametrize("precision", ["fp32", "auto"])
def test_each_device_trains_and_resumes_to_the_same_losses(
    tmp_path, without_dropout, monkeypatch, device, precision
):
    def interrupt(model):
        assert model.device.type == device
        if next(steps) in (3, 8):  # This happens once in each stage.
            raise KeyboardInterrupt

    steps = itertools.count(1)
    monkeypatch.setattr(sai.SAIForCausalLM, "after_optimizer_step", interrupt)
    changes = [('"cpu"', '"cpu"' if device == "cpu" else '"auto"'), ('"fp32"', f'"{precision}"')]
    arguments = write_run(tmp_path, NO_DROPOUT, *changes)
    assert [main(arguments) for _ in range(3)] == [130, 130, 0]
    tolerance = 1e-3 if precision == "fp32" else 0.05
    assert curves(tmp_path) == pytest.approx(curves(without_dropout), abs=tolerance)


def test_stages_may_run_apart_and_one_not_begun_may_change(tmp_path, unbroken):
    assert main([*write_run(tmp_path, ("steps = 3", "steps = 9")), "--stage", "pretrain"]) == 0
    assert not (tmp_path / "run" / "sft").exists()
    assert main([*write_run(tmp_path), "--stage", "sft"]) == 0
    torch.testing.assert_close(weights(tmp_path), weights(unbroken), rtol=0, atol=0)


def test_a_stage_may_start_from_any_model(tmp_path, unbroken):
    parent = str(unbroken / "run" / "sft")
    assert main([*write_run(tmp_path), "--stage", "sft", "--model", parent]) == 0
    assert [stage["name"] for stage in report(tmp_path)["stages"]] == ["pretrain", "sft", "sft"]
    assert report(tmp_path)["stages"][2]["validation_loss"] < curves(unbroken)[-1]


def test_a_model_from_the_hub_passes_on_its_history(tmp_path, unbroken, hub):  # noqa: F811
    files = {file.name: file.read_bytes() for file in (unbroken / "run" / "sft").iterdir()}
    hub.repositories["lan/parent"] = Repository(private=False, files=files)
    arguments = write_run(tmp_path, ("Made up: CC0", "Mine"))
    assert main([*arguments, "--stage", "sft", "--model", "lan/parent"]) == 0
    assert report(tmp_path)["credits"] == ["Made up: CC0", "Mine"]


def test_a_changed_recipe_tokenizer_data_or_format_is_refused(tmp_path, unbroken, capsys):
    shutil.copytree(unbroken, tmp_path, dirs_exist_ok=True)

    def refusal(arguments):
        assert main(arguments) == 1
        return capsys.readouterr().err

    assert main(write_run(tmp_path, ("save_every = 2", "save_every = 3"))) == 0  # it only moved
    assert "pretrain's steps changed" in refusal(write_run(tmp_path, ("steps = 5", "steps = 6")))
    assert "model changed" in refusal(write_run(tmp_path, NO_DROPOUT))
    assert "ran stage sft" in refusal(write_run(tmp_path, ('"sft"', '"chat"')))

    tokenizer = sai.SAITokenizer.from_pretrained(sai.STARTER)
    tokenizer.add_tokens(["<mới>"])
    tokenizer.save_pretrained(tmp_path / "other")
    arguments = write_run(tmp_path)
    assert "tokenizer changed" in refusal([*arguments, "--tokenizer", str(tmp_path / "other")])

    write_json_lines(tmp_path / "text.jsonl", ({"text": text} for text in sentences(61)))
    assert "data changed" in refusal(arguments)
    (tmp_path / "run" / "work" / "state.json").write_text('{"format": 99}')
    assert "format 99" in refusal(arguments)
    torch.testing.assert_close(weights(tmp_path), weights(unbroken), rtol=0, atol=0)


def test_the_refusal_says_what_to_delete_to_run_a_changed_stage_again(tmp_path, unbroken, capsys):
    shutil.copytree(unbroken, tmp_path, dirs_exist_ok=True)
    arguments = write_run(tmp_path, ("steps = 3", "steps = 1"))
    assert main(arguments) == 1
    assert f"delete {tmp_path / 'run' / 'sft'} to train" in capsys.readouterr().err
    shutil.rmtree(tmp_path / "run" / "sft")
    assert main(arguments) == 0
    assert "pretrain:" not in capsys.readouterr().err
    assert [stage["steps"] for stage in report(tmp_path)["stages"]] == [5, 1]


def test_a_new_axk2_stops_at_our_tokens_and_its_untrained_indexer_never_chooses():
    tokenizer = sai.SAITokenizer.from_pretrained(sai.STARTER)
    model = {"model_type": "axk2", "max_position_embeddings": 4096}
    config = new_config(replace(read_recipe("axk2-small"), model=model), tokenizer)
    assert tokenizer.convert_ids_to_tokens(config.eos_token_id) == ["[EOS]", "<|im_end|>"]
    assert (config.bos_token_id, config.index_topk) == (tokenizer.bos_token_id, 4096)


def test_a_folder_that_is_in_use_is_left_alone(tmp_path, capsys):
    arguments, out = write_run(tmp_path), tmp_path / "run"
    out.mkdir()
    (out / "notes.txt").write_text("mine")
    assert main(arguments) == 1
    assert "holds no run" in capsys.readouterr().err
    assert [file.name for file in out.iterdir()] == ["notes.txt"]
    (out / "work" / "tokens").mkdir(parents=True)
    with FileLock(out / "work" / "lock"):
        assert main(arguments) == 1
    assert "another run" in capsys.readouterr().err


@pytest.mark.parametrize(("bad_step", "cause"), [(3, "the loss is nan"), (4, "weights are not")])
def test_divergence_keeps_the_last_good_checkpoint(
    tmp_path, unbroken, monkeypatch, capsys, bad_step, cause
):
    steps = []

    def spoil(model):
        steps.append(model)
        if len(steps) == bad_step:
            model.norm.weight.data[0] = torch.nan

    monkeypatch.setattr(sai.SAIForCausalLM, "after_optimizer_step", spoil)
    arguments = [*write_run(tmp_path), "--stage", "pretrain"]
    assert main(arguments) == 1
    assert cause in capsys.readouterr().err
    assert last_checkpoint(tmp_path / "run/work/checkpoints/pretrain").name == "checkpoint-2"
    assert main(arguments) == 0
    assert len(steps) == 4 + 3  # it stopped after step 4, and went on from step 2
    resumed, expected = weights(tmp_path, "pretrain"), weights(unbroken, "pretrain")
    torch.testing.assert_close(resumed, expected, rtol=0, atol=0)


def test_a_full_disk_is_named_and_the_run_resumes(tmp_path, unbroken, capsys):
    arguments = [*write_run(tmp_path), "--stage", "pretrain"]
    weights_size = (unbroken / "run/pretrain/model.safetensors").stat().st_size
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for room in (weights_size // 2, weights_size * 3 // 2):  # the optimiser's state is larger
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            assert main(arguments) == 1
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert "\nsai: error: could not write a checkpoint" in capsys.readouterr().err
    assert main(arguments) == 0
    resumed, expected = weights(tmp_path, "pretrain"), weights(unbroken, "pretrain")
    torch.testing.assert_close(resumed, expected, rtol=0, atol=0)


def test_a_tampered_checkpoint_is_refused_and_runs_no_code(tmp_path, monkeypatch, capsys):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    def interrupt(model):
        if last_checkpoint(folder):
            raise KeyboardInterrupt

    folder = tmp_path / "run/work/checkpoints/pretrain"
    monkeypatch.setattr(sai.SAIForCausalLM, "after_optimizer_step", interrupt)
    assert main(write_run(tmp_path)) == 130
    for name in ("training_args.bin", "optimizer.pt", "scheduler.pt", "rng_state.pth"):
        file = last_checkpoint(folder) / name
        saved = file.read_bytes()
        torch.save(Marker(), file)
        assert main(write_run(tmp_path)) != 0
        assert not (tmp_path / "ran").exists()
        file.write_bytes(saved)
    file = last_checkpoint(folder) / "model.safetensors"
    kept = {name: weight.clone() for name, weight in load_file(file).items() if "down" not in name}
    save_file(kept, file)
    assert main(write_run(tmp_path)) == 1
    assert "lacks blocks.0.ffn.down.weight" in capsys.readouterr().err
