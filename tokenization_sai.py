"""SAI's SentencePiece tokenizer and chat format, as a Transformers tokenizer."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from sentencepiece import SentencePieceProcessor
from transformers import BatchEncoding, PreTrainedTokenizer

from .checkpoint import StagedSaving, explain_load_errors
from .generate_prompt import ROLES, to_utf8
from .tokenization_template import current_template
from .tokenization_text import PLAIN, QUOTE, TextRules, normalize

SPECIAL_TOKENS = ("[UNK]", "[BOS]", "[EOS]", "<|im_start|>", "<|im_end|>")
UNK, BOS, EOS, IM_START, IM_END = range(len(SPECIAL_TOKENS))

_SPECIAL_OR_QUOTED = re.compile(
    f"({'|'.join(map(re.escape, SPECIAL_TOKENS))})|{QUOTE}[^{QUOTE}]*{QUOTE}?"
)
# While decoding, this follows each token after which SentencePiece adds a space of its own.
# No UTF-8 text holds the byte, so it drops out with the unfinished characters.
_BOUNDARY = b"\xff"


class SAITokenizer(StagedSaving, PreTrainedTokenizer):
    """Lower-casing Unigram tokenizer with byte fallback.

    Calling it reads the spellings of special tokens as those tokens, as any Transformers
    tokenizer does. In `encode_text`, and inside a chat message, they stay text.
    """

    vocab_files_names = {"vocab_file": "tokenizer.model"}
    model_input_names = ["input_ids", "attention_mask"]
    padding_side = "left"

    def __init__(self, vocab_file: str | Path | None = None, **kwargs: Any) -> None:
        self.sp_model = _read_sentencepiece(vocab_file, kwargs.get("name_or_path", "the folder"))
        self._pieces = self.sp_model.id_to_piece(list(range(self.sp_model.get_piece_size())))
        self._ids = {piece: index for index, piece in enumerate(self._pieces)}
        self._answer_header = [IM_START, *self.sp_model.encode("model\n")]
        defaults = {
            "unk_token": SPECIAL_TOKENS[UNK],
            "pad_token": SPECIAL_TOKENS[UNK],
            "bos_token": SPECIAL_TOKENS[BOS],
            "eos_token": SPECIAL_TOKENS[EOS],
            "extra_special_tokens": list(SPECIAL_TOKENS[IM_START:]),
        }
        kwargs |= {key: value for key, value in defaults.items() if not kwargs.get(key)}
        kwargs["chat_template"] = current_template(kwargs.get("chat_template"))
        kwargs.pop("auto_map", None)  # it may name another's files; saving writes ours
        super().__init__(**kwargs | {"special_tokens_pattern": "bos"})

    def encode_text(self, text: str, prepare: Callable[[str], str] = normalize) -> list[int]:
        """The ids of plain text, with no [BOS] and no other special id."""
        if self._user_tokens is None:
            return self._encode_plain(prepare(text))
        ids = []
        for index, part in enumerate(self._user_tokens.split(text.replace(QUOTE, ""))):
            is_token = index % 2
            ids += (
                [self._added_tokens_encoder[part]]
                if is_token
                else self._encode_plain(prepare(part))
            )
        return ids

    def encode_chat(
        self,
        messages: Sequence[Mapping[str, Any]],
        add_generation_prompt: bool = False,
        rules: TextRules = PLAIN,
    ) -> tuple[list[int], list[int]]:
        """The ids of a chat, and a mask that is 1 on each answer and its <|im_end|>.

        An answer with `"weight": 0` is only context, so the mask is 0 there.
        """
        ids, mask = [BOS], [0]
        for message in messages:
            role = ROLES.get(message["role"])
            if role is None:
                raise ValueError(f"unknown role {message['role']!r:.40}; use {', '.join(ROLES)}")
            name, prepare = (
                ("model", rules.learned) if role == "assistant" else (role, rules.context)
            )
            text = f"{name}\n{message['content'].strip(rules.blanks)}"
            turn = [IM_START, *self.encode_text(text, prepare), IM_END]
            is_context = rules.weights and message.get("weight") == 0
            ids += turn
            mask += [0] * len(turn) if is_context else self._answer_mask(turn)
        if add_generation_prompt:
            ids += self._answer_header
        return ids, mask + [0] * (len(ids) - len(mask))

    def apply_chat_template(  # type: ignore[override]
        self, *args: Any, return_assistant_tokens_mask: bool = False, **kwargs: Any
    ) -> Any:
        """As in Transformers, whose own `assistant_masks` need a Rust tokenizer's offsets."""
        output = super().apply_chat_template(*args, **kwargs)
        if not return_assistant_tokens_mask:
            return output
        if not isinstance(output, BatchEncoding):
            raise ValueError("return_assistant_tokens_mask needs tokenize and return_dict")
        # Truncation can cut off an answer's header, so the answers are found in the whole chat.
        # They are marked with -1, which no padding uses, and then cut and padded as the ids were.
        cut = {
            key: kwargs.pop(key) for key in ("padding", "truncation", "max_length") if key in kwargs
        }
        cut |= kwargs.pop("tokenizer_kwargs", None) or {}
        tensor_type = kwargs.pop("return_tensors", None)
        whole: Any = super().apply_chat_template(*args, **kwargs)["input_ids"]  # type: ignore[call-overload,index]
        batched = isinstance(whole[0], list)
        marks = [
            [-bit for bit in self._answer_mask(ids)] for ids in (whole if batched else [whole])
        ]
        fitted = self(marks, add_special_tokens=False, **cut)["input_ids"]  # type: ignore[arg-type]
        masks = [[int(mark < 0) for mark in row] for row in fitted]
        output["assistant_masks"] = masks if batched or tensor_type else masks[0]
        return output.convert_to_tensors(tensor_type)

    def _answer_mask(self, ids: list[int]) -> list[int]:
        mask = [0] * len(ids)
        header = self._answer_header
        start = len(ids)
        for index, token in enumerate(ids):
            if token == IM_START:
                answers = ids[index : index + len(header)] == header
                start = index + len(header) if answers else len(ids)
            mask[index] = int(index >= start)
            if token == IM_END:
                start = len(ids)
        return mask

    def _encode_plain(self, text: str) -> list[int]:
        ids = self.sp_model.encode(to_utf8(text))
        if "<|im_" not in text:
            return ids
        # SentencePiece matches the two chat markers anywhere, so spell them out again.
        spelled = {token: self._spell(SPECIAL_TOKENS[token]) for token in (IM_START, IM_END)}
        return [piece for token in ids for piece in spelled.get(token, (token,))]

    def _spell(self, ascii_text: str) -> list[int]:
        return [self._ids.get(char) or self._ids[f"<0x{ord(char):02X}>"] for char in ascii_text]

    def tokenize(self, text: str, **kwargs: Any) -> list[str]:  # type: ignore[override]
        ids, start = [], 0
        if not kwargs.get("split_special_tokens", self.split_special_tokens):
            for match in _SPECIAL_OR_QUOTED.finditer(text):
                if match[1]:
                    ids += self.encode_text(text[start : match.start()])
                    ids.append(SPECIAL_TOKENS.index(match[1]))
                    start = match.end()
        return [self._pieces[token] for token in ids + self.encode_text(text[start:])]

    def prepare_for_model(  # type: ignore[override]
        self, ids: list[int], pair_ids: Any = None, add_special_tokens: bool = True, **kwargs: Any
    ) -> BatchEncoding:
        if add_special_tokens and ids[:1] == [BOS]:  # a rendered chat brings its own
            ids = ids[1:]
        return super().prepare_for_model(ids, pair_ids, add_special_tokens, **kwargs)

    def _decode(self, token_ids: Any, skip_special_tokens: bool = False, *_: Any, **__: Any) -> str:
        """Ids that start with a space keep it, for they may continue a text; after [BOS], not."""
        ids = [token_ids] if isinstance(token_ids, int) else token_ids
        if not ids:
            return ""
        if min(ids) < 0:
            raise ValueError(f"{min(ids)} is not a token id")
        table = self._text_bytes if skip_special_tokens else self._all_bytes
        data = b"".join([table.get(token, b"") for token in ids])
        if ids[0] not in table:
            data = _BOUNDARY + data
        return data.replace(_BOUNDARY + b" ", b"").decode(errors="ignore")

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        return self._decode(self.convert_tokens_to_ids(tokens))

    def _add_tokens(self, new_tokens: Any, special_tokens: bool = False) -> int:
        """Rebuild the lookup tables. The base class calls this at the end of `__init__` too."""
        count = super()._add_tokens(new_tokens, special_tokens)
        added = self.added_tokens_decoder
        extra = [token.content for index, token in added.items() if index >= self.vocab_size]
        self._pieces[self.vocab_size :] = extra
        longest_first = map(re.escape, sorted(extra, key=len, reverse=True))
        self._user_tokens = re.compile(f"({'|'.join(longest_first)})") if extra else None

        self._all_bytes = {index: self._piece_bytes(index) for index in range(len(self._pieces))}
        special = {index for index, token in added.items() if token.special}
        special.update(range(len(SPECIAL_TOKENS)))
        self._text_bytes = {i: data for i, data in self._all_bytes.items() if i not in special}
        return count

    def _piece_bytes(self, index: int) -> bytes:
        piece = self._pieces[index]
        if not len(SPECIAL_TOKENS) <= index < self.vocab_size:
            return piece.encode() + _BOUNDARY
        if piece.startswith("<0x") and self.sp_model.is_byte(index):
            return bytes.fromhex(piece[3:5]).replace(_BOUNDARY, b"")
        return piece.replace("▁", " ").encode()

    @property
    def vocab_size(self) -> int:
        return self.sp_model.get_piece_size()

    def get_vocab(self) -> dict[str, int]:
        return self._ids | self._added_tokens_encoder

    def _convert_token_to_id(self, token: str) -> int:
        return self._ids.get(token, UNK)

    def _convert_id_to_token(self, index: int) -> str:
        return self.sp_model.id_to_piece(index)

    def save_vocabulary(
        self, save_directory: str, filename_prefix: str | None = None
    ) -> tuple[str]:
        prefix = f"{filename_prefix}-" if filename_prefix else ""
        path = Path(save_directory, prefix + self.vocab_files_names["vocab_file"])
        path.write_bytes(self.sp_model.serialized_model_proto())
        return (str(path),)


def _read_sentencepiece(path: str | Path | None, source: str) -> SentencePieceProcessor:
    if path is None:
        raise ValueError(f"{source} has no tokenizer.model")
    model = SentencePieceProcessor()
    with explain_load_errors(Path(path).parent):
        try:
            model.load_from_serialized_proto(Path(path).read_bytes())
            first = tuple(model.id_to_piece(list(range(len(SPECIAL_TOKENS)))))
        except (RuntimeError, IndexError, ValueError) as error:
            raise ValueError(f"{path} is damaged, or is not a SentencePiece model") from error
    if first != SPECIAL_TOKENS or not model.is_byte(model.piece_to_id("<0x0A>")):
        raise ValueError(
            f"{path} is not a SAI tokenizer, which has byte pieces and starts with "
            + " ".join(SPECIAL_TOKENS)
        )
    return model


SAITokenizer.register_for_auto_class("AutoTokenizer")
