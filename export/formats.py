"""One function for each format. Each takes a model as `sai.load` does, and writes atomically."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from safetensors import SafetensorError
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from .. import STARTER, load
from ..checkpoint import follow_umask
from ..files.output import new_file, new_folder
from ..generate_prompt import is_sai
from ..search_options import SearchOptions
from ..tokenization_sai import EOS, IM_END
from .card import write_card
from .fast_tokenizer import to_fast_tokenizer
from .kinds import EXPORTED_FOLDER, GGUF_FILE, LLAMA_MARK, MODELFILE
from .llama import llama_config, llama_weights, to_llama
from .ollama import modelfile_text

Source = str | Path | None


def export_hub(
    source: Source,
    out: str | Path,
    overwrite: bool = False,
    model_id: str | None = None,
    license_id: str | None = None,
) -> None:
    """Write weights, tokenizer, runtime code and a model card, whose example loads `model_id`.

    The source folder is not copied, so its data, optimiser state and code cannot travel along.
    """
    with _new_model_folder(source, out, overwrite) as folder:
        model, tokenizer = load(source, "cpu")
        with _writing(out):
            _save(model, tokenizer, folder)
        write_card(folder, model, tokenizer, model_id or folder.name, license_id)


def export_llama(source: Source, out: str | Path, overwrite: bool = False) -> None:
    """Write a stock Llama folder, which needs no code of ours."""
    with _new_model_folder(source, out, overwrite) as folder:
        model, tokenizer = load(source, "cpu")
        llama = to_llama(model)
        if is_sai(tokenizer):
            tokenizer = to_fast_tokenizer(tokenizer)
            llama.generation_config.eos_token_id = [EOS, IM_END]
        tokenizer.model_max_length = llama.config.max_position_embeddings
        with _writing(out):
            _save(llama, tokenizer, folder)
            (folder / LLAMA_MARK).touch()


def export_gguf(
    source: Source, out: str | Path, overwrite: bool = False, precision: str = "f16"
) -> None:
    """Write NAME.gguf for llama.cpp, and NAME.Modelfile beside it for Ollama."""
    from .gguf_network import add_network, gguf_writer  # these need the gguf extra
    from .gguf_vocabulary import add_vocabulary, with_twins

    out = Path(out)
    if out.suffix.lower() != ".gguf":
        raise ValueError(f"the name of a GGUF file ends in .gguf, and {out} does not")
    with (
        new_file(out.with_suffix(".Modelfile"), overwrite, MODELFILE) as modelfile,
        new_file(out, overwrite, GGUF_FILE) as file,
    ):
        model, tokenizer = load(source, "cpu")
        config = llama_config(model)
        if not is_sai(tokenizer):
            raise ValueError(
                "GGUF export needs SAI's tokenizer, and this model has another; export it with "
                "--format llama and convert that with llama.cpp's convert_hf_to_gguf.py"
            )
        # Answers learnt by heart are stored with no penalty, and sampling would garble them.
        recites = SearchOptions().for_model(model.generation_config).penalty == 1
        weights = dict(llama_weights(model))
        embedding = "model.embed_tokens.weight"
        weights[embedding], weights["lm_head.weight"] = with_twins(weights[embedding], tokenizer)
        with _writing(out), gguf_writer(file) as writer:
            writer.add_name(out.stem)
            if recites:
                writer.add_sampling_temp(0.0)
            add_network(writer, config, weights, precision)
            add_vocabulary(writer, tokenizer, config.vocab_size)
        text = modelfile_text(out.name, config.max_position_embeddings, recites)
        modelfile.write_text(text, encoding="utf-8", newline="\n")


def _save(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, folder: Path) -> None:
    model.save_pretrained(folder)
    follow_umask(folder)
    tokenizer.init_kwargs.pop("auto_map", None)  # the source's may name code that is not ours
    tokenizer.save_pretrained(folder)


@contextmanager
def _writing(out: str | Path) -> Iterator[None]:
    """On a full disk, safetensors raises an error of its own, and NumPy gives only two counts."""
    try:
        yield
    except (OSError, SafetensorError) as error:
        raise OSError(f"could not write {out}; is the disk full? ({error})") from error


def _new_model_folder(
    source: Source, out: str | Path, overwrite: bool
) -> AbstractContextManager[Path]:
    target = Path(out).expanduser().resolve()
    if Path(source or STARTER).expanduser().resolve().is_relative_to(target):
        raise ValueError(f"{out} holds the model that is being exported; choose another folder")
    return new_folder(out, overwrite, EXPORTED_FOLDER)
