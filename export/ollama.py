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


def modelfile_text(gguf_name: str, context: int) -> str:
    return f'FROM "./{gguf_name}"\nTEMPLATE """{TEMPLATE}"""\nPARAMETER num_ctx {context}\n'
