"""The table of expansions: how ONNX says a primitive that it lacks, or that its runtimes get wrong or run slowly."""

from tfckpt._translate.primitives.table import RuleTable

EXPANSIONS = RuleTable()
expands = EXPANSIONS.enter
