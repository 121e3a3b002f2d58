"""Taking a model elsewhere: a Hub folder, stock Llama or GGUF."""
