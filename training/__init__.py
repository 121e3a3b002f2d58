"""Training tokenizers and models, fine-tuning and evaluation (the `train` extra)."""
