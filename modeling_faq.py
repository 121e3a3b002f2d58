"""A bot from `sai teach`: a SAI network that chooses among taught answers instead of writing."""

from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM
from transformers.utils import cached_file

from .configuration_sai import SAIConfig
from .faq import FAQ, FAQ_FILE, check_threshold
from .faq_generate import FAQGeneration
from .faq_matcher import Matcher
from .faq_meaning import Meaning
from .faq_reply import Reply, make_reply
from .generate_mixin import HUB_ARGUMENTS
from .generate_prompt import Prompt, read_question
from .modeling_sai import SAIForCausalLM
from .tokenization_sai import BOS, SAITokenizer

MOST_TOKENS = 160  # of a question; the network does not read the rest
TEXTS_AT_ONCE = 64


class SAIFAQConfig(SAIConfig):
    model_type = "SAI-faq"

    num_answers: int = 1


class SAIForFAQ(FAQGeneration, SAIForCausalLM):
    """It holds its own tokenizer, because `pipeline` hands it only ids."""

    config_class = SAIFAQConfig

    def __init__(self, config: SAIFAQConfig) -> None:
        super().__init__(config)
        self.answer_vectors = nn.Parameter(torch.zeros(config.num_answers, config.d_model))
        self.mean_state = nn.Parameter(torch.zeros(config.d_model))

    def use_faq(self, faq: FAQ, tokenizer: SAITokenizer) -> None:
        if len(faq.rows) != len(self.answer_vectors):
            raise ValueError(
                f"{FAQ_FILE} has {len(faq.rows)} rows, and the bot was taught "
                f"{len(self.answer_vectors)}; to add or remove rows, run `sai teach` again"
            )
        self.matcher, self.own_tokenizer = Matcher(faq), tokenizer

    @property
    def faq(self) -> FAQ:
        return self.matcher.faq

    def reply(self, prompt: Prompt, threshold: float | None = None) -> Reply:
        """The reply to a question, or to the last question of a chat."""
        return next(self.replies([read_question(prompt)[-1]["content"]], threshold))

    def replies(self, questions: Sequence[str], threshold: float | None = None) -> Iterator[Reply]:
        threshold = self.faq.threshold if threshold is None else threshold
        check_threshold(threshold)
        for question, (meaning, similarity) in zip(questions, self.read(questions), strict=True):
            ranking = self.matcher.rank(question, meaning, similarity)
            tokens = len(self.encode(meaning.words))
            yield make_reply(ranking, threshold, self.faq.fallback, self.own_tokenizer, tokens)

    def read(self, questions: Sequence[str]) -> Iterator[tuple[Meaning, np.ndarray]]:
        """What each question says, and its cosine with each answer's vector."""
        for batch in batched(questions, TEXTS_AT_ONCE, strict=False):
            meanings = [*map(self.matcher.reader.read, batch)]
            with torch.no_grad():
                similarities = self.similarities([meaning.words for meaning in meanings])
            yield from zip(meanings, similarities.cpu().numpy(), strict=True)

    def similarities(self, texts: Sequence[list[str]]) -> Tensor:
        """[texts, answers], from -1 to 1."""
        vectors = F.normalize(self.mean_states(texts) - self.mean_state, dim=-1)
        return vectors @ F.normalize(self.answer_vectors.float(), dim=-1).T

    def mean_states(self, texts: Sequence[list[str]]) -> Tensor:
        """The mean of each text's last hidden states, [texts, d_model]."""
        rows = [torch.tensor([BOS, *self.encode(words)]) for words in texts]
        ids = pad_sequence(rows, batch_first=True, padding_value=BOS).to(self.device)
        hidden = super().forward_features(ids).float()  # no word sees the padding on its right
        is_word = (ids != BOS)[..., None]
        return (hidden * is_word).sum(dim=1) / is_word.sum(dim=1).clamp(min=1)

    def encode(self, words: list[str]) -> list[int]:
        most = min(MOST_TOKENS, self.config.max_seq_len - 1)
        return self.own_tokenizer.encode_text(" ".join(words))[:most]

    def _refuse_text(self, *_: Any, **__: Any) -> NoReturn:
        raise ValueError(
            "this model is a taught bot: it chooses among its answers, and cannot write, score or "
            "learn other text; use the model that it was taught from"
        )

    # All decoding, scoring and training pass through one of these.
    init_cache = forward_features = _refuse_text

    @classmethod
    def from_pretrained(
        cls, pretrained_model_name_or_path: Any, *arguments: Any, **options: Any
    ) -> Any:
        source = pretrained_model_name_or_path
        hub = {name: options[name] for name in HUB_ARGUMENTS if options.get(name) is not None}
        file = cached_file(source, FAQ_FILE, **hub, _raise_exceptions_for_missing_entries=False)
        if file is None:
            raise FileNotFoundError(f"{source} has no {FAQ_FILE}, which holds a bot's answers")
        faq = FAQ.read(Path(file))
        loaded = super().from_pretrained(source, *arguments, **options)
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        model.use_faq(faq, SAITokenizer.from_pretrained(source, **hub))
        return loaded

    def save_pretrained(self, save_directory: Any, *arguments: Any, **options: Any) -> None:
        if options.get("push_to_hub"):  # it would upload the weights before the FAQ is written
            raise ValueError("publish a bot with push_to_hub() or `sai push`")
        super().save_pretrained(save_directory, *arguments, **options)
        self.own_tokenizer.save_pretrained(save_directory)
        self.faq.write(Path(save_directory, FAQ_FILE))


SAIFAQConfig.register_for_auto_class()
SAIForFAQ.register_for_auto_class("AutoModelForCausalLM")
AutoModelForCausalLM.register(SAIFAQConfig, SAIForFAQ, exist_ok=True)  # as for SAIForCausalLM
