"""The Modelfile by which Ollama imports a GGUF file."""

from ..tokenization_text import BLANKS

# Ollama does not run the file's Jinja template, so it gets the format in Go's template language.
# That can neither trim nor replace, so a message is copied a character at a time; the bytes from
# 0x80 to 0xBF continue a character and are skipped. Blanks are held back until more text follows.
# U+FDD0, which the normaliser drops, breaks up the name of any special token.
TEMPLATE = r"""{{ range .Messages }}<|im_start|>
{{- if eq .Role "assistant" }}model{{ else }}{{ .Role }}{{ end }}{{ "\n" }}
{{- $text := .Content }}{{ $begun := false }}{{ $space := "" }}
{{- range $index := len $text }}
    {{- $char := printf "%.1s" (slice $text $index) }}
    {{- if and (ge $char "\x80") (lt $char "\xc0") }}
    {{- else if not (eq $char BLANKS) }}
        {{- $space }}{{ $char }}{{ if eq $char "<" "[" }}{{ "\ufdd0" }}{{ end }}
        {{- $begun = true }}{{ $space = "" }}
    {{- else if $begun }}
        {{- $space = print $space $char }}
    {{- end }}
{{- end }}<|im_end|>
{{- end }}<|im_start|>model{{ "\n" }}""".replace(
    "BLANKS", " ".join(f'"\\u{ord(blank):04x}"' for blank in BLANKS)
)


def modelfile_text(gguf_name: str, context: int, recites: bool) -> str:
    """A model that `recites` what it has learnt gets neither Ollama's sampling nor its penalty."""
    parameters = {"num_ctx": context} | ({"temperature": 0, "repeat_penalty": 1} if recites else {})
    lines = [f'FROM "./{gguf_name}"', f'TEMPLATE """{TEMPLATE}"""']
    lines += [f"PARAMETER {name} {value}" for name, value in parameters.items()]
    return "\n".join(lines) + "\n"
