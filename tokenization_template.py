"""SAI's chat format as a Jinja template, for `apply_chat_template` and `pipeline`."""

import hashlib

from .tokenization_text import BLANKS

CHAT_TEMPLATE = r"""{{- '[BOS]' }}
{%- for message in messages %}
    {%- set parts = message.content %}
    {%- if message.role not in ['system', 'developer', 'user', 'assistant', 'model'] %}
        {{- raise_exception('a role must be system, user, assistant or model') }}
    {%- elif parts is string %}
        {%- set text = parts %}
    {%- elif parts is sequence and parts and not parts | rejectattr('text', 'string') | list %}
        {%- set text = parts | map(attribute='text') | join('\n') %}
    {%- else %}
        {{- raise_exception('the content of a message must be a string or a list of text parts') }}
    {%- endif %}
    {#- White space goes from both ends, with the characters that look like it or like nothing. #}
    {%- set text = text | trim('BLANKS') | replace('\ufdd0', '') %}
    {#- Quoting also keeps the newline before an empty message that is to be continued. #}
    {%- if ['[UNK]', '[BOS]', '[EOS]', '<|im_'] | select('in', text) | list
        or text == 'CONTINUE_FINAL_MESSAGE_TAG' %}
        {%- set text = '\ufdd0' + text + '\ufdd0' %}
    {%- endif %}
    {%- if message.role in ['assistant', 'model'] %}
        {{- '<|im_start|>model\n' }}
        {%- generation %}{{- text + '<|im_end|>' }}{%- endgeneration %}
    {%- else %}
        {{- '<|im_start|>' + ('user' if message.role == 'user' else 'system') + '\n' }}
        {{- text + '<|im_end|>' }}
    {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{- '<|im_start|>model\n' }}{%- endif %}""".replace(
    "BLANKS", BLANKS.encode("unicode_escape").decode()
)

# The SHA-256 of the template that SAI 0.1 saved in every folder.
_FIRST_TEMPLATE = "95a0a5cc6bbb481dfaf3b786f597842190f98ade8951f30fde68e0aba6ea8e0e"


def current_template(stored: object) -> object:
    """A folder's own template is kept, but ours is brought up to date with `encode_chat`."""
    is_ours = not stored or hashlib.sha256(str(stored).encode()).hexdigest() == _FIRST_TEMPLATE
    return CHAT_TEMPLATE if is_ours else stored
