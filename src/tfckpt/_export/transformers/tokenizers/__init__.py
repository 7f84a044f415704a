"""A vocabulary as a tokenizer.json, which transformers opens with no further package."""
