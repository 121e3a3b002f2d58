"""The Modelfile by which Ollama imports a GGUF file."""

# Ollama does not run the file's Jinja template, so it gets the format in Go's template language.
# That can neither trim nor replace, so a message is copied byte by byte. White space is held back
# until more text follows. U+FDD0, which the normaliser drops, breaks up any special token's name.
TEMPLATE = r"""{{ range .Messages }}<|im_start|>
{{- if eq .Role "assistant" }}model{{ else }}{{ .Role }}{{ end }}{{ "\n" }}
{{- $text := .Content }}{{ $begun := false }}{{ $space := "" }}
{{- range $index := len $text }}
    {{- $byte := slice (slice $text $index) 0 1 }}
    {{- if not (eq $byte " " "\t" "\r" "\n") }}
        {{- $space }}{{ $byte }}{{ if eq $byte "<" "[" }}{{ "\ufdd0" }}{{ end }}
        {{- $begun = true }}{{ $space = "" }}
    {{- else if $begun }}
        {{- $space = print $space $byte }}
    {{- end }}
{{- end }}<|im_end|>
{{- end }}<|im_start|>model{{ "\n" }}"""


def modelfile_text(gguf_name: str, context: int) -> str:
    return f'FROM "./{gguf_name}"\nTEMPLATE """{TEMPLATE}"""\nPARAMETER num_ctx {context}\n'
