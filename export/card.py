"""The model card of an exported folder."""

import json
import re
import shutil
from pathlib import Path
from typing import Any

from huggingface_hub import CardData, ModelCard, ModelCardData
from yaml import YAMLError

from .. import STARTER
from ..checkpoint import find_file
from ..configuration_sai import SAIConfig
from ..faq import FAQ_FILE, is_bot
from ..generate_prompt import is_sai
from ..protocols import LanguageModel, Tokenizer
from .card_facts import describe_shape, describe_training

MARK = (
    "<!-- From `sai export`. Edit freely: later exports and pushes keep a card with this line. -->"
)
INHERITED = ("language", "license", "license_name", "license_link", "datasets")

SAI_EXAMPLE = """\
from transformers import AutoModelForCausalLM, AutoTokenizer

{model_id_line}
tokenizer = AutoTokenizer.from_pretrained(model_id, trust_remote_code=True)
model = AutoModelForCausalLM.from_pretrained(model_id, trust_remote_code=True)
print(model.generate({question}, tokenizer{options}))
"""
NATIVE_EXAMPLE = """\
from transformers import AutoModelForCausalLM, AutoTokenizer

{model_id_line}
tokenizer = AutoTokenizer.from_pretrained(model_id{tokenizer_code})
model = AutoModelForCausalLM.from_pretrained(model_id)
inputs = {inputs}
output = model.generate(**inputs, max_new_tokens={new_tokens})
print(tokenizer.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True))
"""
CHAT_INPUTS = """tokenizer.apply_chat_template(
    [{"role": "user", "content": "Hà Nội là gì?"}], add_generation_prompt=True, return_tensors="pt"
)"""
PLAIN_INPUTS = 'tokenizer("Hà Nội là", return_tensors="pt")'

SAI_INTRODUCTION = """\
A small language model in the SAI architecture, which thongbuind designed. The Python files here
are its runtime, under the Apache-2.0 licence. Numba is optional, and speeds up a CPU."""
AXK2_INTRODUCTION = """\
A language model in the A.X-K2 architecture, which SK Telecom designed. Transformers runs the
network natively."""
BOT_INTRODUCTION = """\
A bot that `sai teach` made. **It holds its whole FAQ ({answers:,} answers, with their questions) as
plain text in `faq.json`, so anyone who can see this repository can read it.** Each reply is a
taught answer exactly as written, a short list of taught questions to choose from, or a refusal."""
STARTER_INTRODUCTION = """\
This is SAI's starter. It has memorised one sentence each about several thousand topics in the
Vietnamese Wikipedia of 2021, and is trained to decline other requests."""


def write_card(
    folder: Path,
    model: LanguageModel,
    tokenizer: Tokenizer,
    model_id: str,
    license_id: str | None = None,
) -> None:
    """Add a README to the export of a model from `sai.load`, with what its source says of it."""
    training = ""
    if record := find_file(model.name_or_path, "training.json"):
        training = describe_training(record)
        # It names no path, and a model tuned from this one inherits its history and credits.
        shutil.copyfile(record, folder / record.name)
    earlier = _earlier_card(model.name_or_path)
    if MARK in earlier.text:
        metadata = earlier.data
        text = re.sub(r"(?m)^model_id = .*", lambda _: _model_id_line(model_id), earlier.text)
    else:
        metadata = _metadata(model, tokenizer, earlier.data)
        text = _text(model, tokenizer, model_id, example(folder, model_id), training)
    if license_id:
        metadata["license"] = license_id.lower()  # the Hub refuses "MIT"
    card = f"---\n{metadata.to_yaml()}\n---\n\n{text.strip()}\n"
    (folder / "README.md").write_text(card, encoding="utf-8")


def example(folder: Path, model_id: str, new_tokens: int = 200) -> str:
    """A script that loads an exported folder with Transformers alone, and prints an answer."""
    has_faq = (folder / FAQ_FILE).exists()
    tokenizer_has_code = (folder / "tokenization_sai.py").exists()
    return (SAI_EXAMPLE if (folder / "modeling_sai.py").exists() else NATIVE_EXAMPLE).format(
        model_id_line=_model_id_line(model_id),
        tokenizer_code=", trust_remote_code=True" if tokenizer_has_code else "",
        inputs=CHAT_INPUTS if (folder / "chat_template.jinja").exists() else PLAIN_INPUTS,
        new_tokens=new_tokens,
        question="model.faq.rows[0].questions[0]" if has_faq else '"Hà Nội là gì?"',
        options="" if has_faq else f", max_new_tokens={new_tokens}",
    )


def _model_id_line(model_id: str) -> str:
    return f"model_id = {json.dumps(model_id, ensure_ascii=False)}  # a Hub id or a folder"


def _metadata(model: LanguageModel, tokenizer: Tokenizer, earlier: CardData) -> ModelCardData:
    fields: dict[str, Any] = {"language": ["vi"]} if is_sai(tokenizer) else {}
    fields |= {key: earlier.get(key) for key in INHERITED if earlier.get(key)}
    tags = [model.config.model_type.lower(), "causal-lm"]
    return ModelCardData(
        **fields, library_name="transformers", pipeline_tag="text-generation", tags=tags
    )


def _text(
    model: LanguageModel, tokenizer: Tokenizer, model_id: str, script: str, training: str
) -> str:
    has_runtime = isinstance(model.config, SAIConfig)
    is_starter = Path(model.name_or_path).resolve() == STARTER
    sections = [
        MARK,
        f"# {model_id.rpartition('/')[2]}",
        BOT_INTRODUCTION.format(answers=len(model.faq.rows)) if is_bot(model) else "",
        SAI_INTRODUCTION if has_runtime else AXK2_INTRODUCTION,
        STARTER_INTRODUCTION if is_starter else "",
        "## Use",
        f"```bash\npip install torch transformers sentencepiece{' numba' * has_runtime}\n```",
        f"```python\n{script}```",
        describe_shape(model),
        training,
        "## Limits",
        _limits(model, tokenizer),
    ]
    return "\n\n".join(filter(None, sections))


def _limits(model: LanguageModel, tokenizer: Tokenizer) -> str:
    if is_bot(model):
        return (
            "The bot writes no text of its own, but it can take a question for another one and "
            "give that one's answer. It can also decline a question that the FAQ covers."
        )
    case = " It ignores the letter case of a question, and writes prose in lower case."
    return (
        "A small model often states wrong facts, and repeats the biases of its training data."
        + (case if is_sai(tokenizer) else "")
    )


def _earlier_card(source: str) -> ModelCard:
    path = find_file(source, "README.md")
    if path is None:
        return ModelCard("---\n{}\n---\n")
    try:
        text = path.read_text(encoding="utf-8-sig")
        return ModelCard(text if text.lstrip().startswith("---") else f"---\n{{}}\n---\n{text}")
    except (ValueError, YAMLError) as error:
        raise ValueError(f"{path} is not UTF-8 with valid front matter: {error}") from error
