"""BERT, ALBERT, ELECTRA and GPT-2 checkpoints as folders that Hugging Face's transformers opens."""
