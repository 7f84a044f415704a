"""`python -m tfckpt.compat`: inspect_checkpoint's flags. Unlike it, a failure exits non-zero."""

from __future__ import annotations

import argparse
import os
import re
import sys
from typing import Any

from tfckpt._lazy import np
from tfckpt.compat import print_tensors_in_checkpoint_file
from tfckpt.errors import Error


def _flag(text: str) -> bool:
    return text.lower() in ("true", "t", "1")


def _print_option(text: str) -> None:
    name, _, value = text.partition("=")
    current = np.get_printoptions().get(name)
    if current is None:
        raise argparse.ArgumentTypeError(f"{text!r} does not set one of NumPy's print options")
    option: dict[str, Any] = {name: _flag(value) if isinstance(current, bool) else type(current)(value)}  # type: ignore[call-arg]
    np.set_printoptions(**option)


def main() -> int:
    parser = argparse.ArgumentParser("python -m tfckpt.compat", description="Print the tensors of a checkpoint.")
    parser.add_argument("--file_name", default="", help="the checkpoint")
    parser.add_argument("--tensor_name", default="", help="the tensor to print")
    parser.add_argument("--count_exclude_pattern", default="", help="a regex of tensors not to count")
    for flag, what in (("--all_tensors", "value"), ("--all_tensor_names", "name")):
        parser.add_argument(flag, nargs="?", const=True, default=False, type=_flag, help=f"print every {what}")
    parser.add_argument("--printoptions", nargs="*", type=_print_option, metavar="K=V", help="NumPy's print options")
    flags = vars(parser.parse_args())
    del flags["printoptions"]
    if not flags["file_name"]:
        print(parser.format_usage().replace("usage", "Usage", 1), end="")
        return 1
    try:
        print_tensors_in_checkpoint_file(**flags)
        print(end="", flush=True)  # unlike sys.stdout.flush, this bears a closed stdout
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (Error, OSError, re.error, OverflowError) as error:
        print(error, file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
