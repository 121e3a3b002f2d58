"""SAI's tokenizer rebuilt from stock parts, so that it runs with no code of ours."""

from tokenizers import AddedToken, Regex, Tokenizer, decoders, normalizers, pre_tokenizers
from tokenizers.models import Unigram
from tokenizers.processors import TemplateProcessing
from transformers import PreTrainedTokenizerFast

from ..tokenization_sai import BOS, EOS, IM_START, SPECIAL_TOKENS, UNK, SAITokenizer
from ..tokenization_text import BLANKS, INVISIBLE, ODD_SPACE, QUOTE

# llama.cpp's Jinja reads no \u escapes and trims bytes, so the blank characters are written out
# and replaced one by one. Emoji need the joiner, so it goes only where it touches a space.
_JOINER = "\u200d"
_REPLACEMENTS = [
    *((blank, " ") for blank in BLANKS if ODD_SPACE.match(blank)),
    *((blank, "") for blank in BLANKS if INVISIBLE.match(blank) and blank != _JOINER),
    (f" {_JOINER}", " "),
    (f"{_JOINER} ", " "),
]
_WITHOUT_BLANKS = "".join(f" | replace('{old}', '{new}')" for old, new in _REPLACEMENTS)
# Other engines find special tokens before they lower-case. So a message that spells one has its
# case changed here: it stays text, and the normaliser undoes the change.
PORTABLE_CHAT_TEMPLATE = r"""{{- '[BOS]' }}
{%- for message in messages %}
    {%- set turn = namespace(text='') %}
    {%- if message['content'] is string %}
        {%- set turn.text = message['content'] %}
    {%- else %}
        {%- for part in message['content'] %}
            {%- if part['text'] is not string %}
                {{- raise_exception('the content of a message must be text') }}
            {%- endif %}
            {%- set turn.text = turn.text + '\n' + part['text'] %}
        {%- endfor %}
    {%- endif %}
    {#- No-break and zero-width characters must not keep white space at the message's ends. #}
    {%- set visible = turn.text | trim WITHOUT_BLANKS %}
    {%- if visible != visible | trim %}{%- set turn.text = visible %}{%- endif %}
    {%- set text = turn.text | trim | replace('<|im_', '<|IM_')
        | replace('[UNK]', '[unk]') | replace('[BOS]', '[bos]') | replace('[EOS]', '[eos]') %}
    {%- if message['role'] in ['assistant', 'model'] %}
        {{- '<|im_start|>model\n' }}
        {%- generation %}{{- text + '<|im_end|>' }}{%- endgeneration %}
    {%- elif message['role'] in ['system', 'developer', 'user'] %}
        {{- '<|im_start|>' + ('user' if message['role'] == 'user' else 'system') + '\n' }}
        {{- text + '<|im_end|>' }}
    {%- else %}
        {{- raise_exception('a role must be system, user, assistant or model') }}
    {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{- '<|im_start|>model\n' }}{%- endif %}""".replace(
    " WITHOUT_BLANKS", _WITHOUT_BLANKS
)


def to_fast_tokenizer(tokenizer: SAITokenizer) -> PreTrainedTokenizerFast:
    """A `tokenizers` tokenizer that gives the ids of `tokenizer`."""
    backend = Tokenizer(Unigram(scored_pieces(tokenizer), unk_id=UNK, byte_fallback=True))
    backend.normalizer = normalizers.Sequence(
        [
            normalizers.Replace(QUOTE, ""),
            normalizers.Replace(Regex(ODD_SPACE.pattern), " "),
            normalizers.Replace(Regex(INVISIBLE.pattern), ""),
            normalizers.Lowercase(),
            normalizers.Replace("ð", "đ"),
            normalizers.NFC(),
            normalizers.Prepend("▁"),
            normalizers.Replace(" ", "▁"),
        ]
    )
    # Unigram would match the chat markers and the names of byte pieces in ordinary text.
    backend.pre_tokenizer = pre_tokenizers.Split(
        Regex(r"<(?=\|im_(start|end)\|>|0x\d\d>)"), behavior="merged_with_previous"
    )
    bos = SPECIAL_TOKENS[BOS]
    backend.post_processor = TemplateProcessing(
        single=f"{bos} $A", pair=f"{bos} $A $B", special_tokens=[(bos, BOS)]
    )
    # Like ours, it keeps a leading space: the ids may continue a text.
    backend.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    backend.add_tokens(
        [
            AddedToken(token.content, special=token.special, normalized=False)
            for token in tokenizer.added_tokens_decoder.values()
        ]
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        unk_token=SPECIAL_TOKENS[UNK],
        bos_token=bos,
        eos_token=SPECIAL_TOKENS[EOS],
        pad_token=tokenizer.pad_token,
        extra_special_tokens=list(SPECIAL_TOKENS[IM_START:]),
        chat_template=PORTABLE_CHAT_TEMPLATE,
        padding_side=tokenizer.padding_side,
        model_input_names=tokenizer.model_input_names,
    )


def scored_pieces(tokenizer: SAITokenizer) -> list[tuple[str, float]]:
    """Each SentencePiece piece with its log-probability, in the order of their ids."""
    model = tokenizer.sp_model
    return [(model.id_to_piece(n), model.get_score(n)) for n in range(model.get_piece_size())]
