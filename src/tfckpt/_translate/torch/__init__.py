"""Writing a model as PyTorch source code and weights.

The model is first lowered to primitives, which already have their channels first. `forward_pass.py` writes one
assignment for each op, `polish.py` folds those into lines as a person would write them, and `source.py` makes the file.
"""
