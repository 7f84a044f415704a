"""Adds this interpreter's functions, and what they give for some numbers, to recorded.json.

Run `python - < make.py` in this folder with each Python from 2.7 on, so that the code records no path.
Each function does to a number what a Lambda would do to each element.
"""

import base64
import json
import marshal
import math
import sys

NUMBERS = [-2.5, 0.25, 7.0]


def closed_over(factor, shifts):
    return lambda x, power=2: abs(x) ** power * factor - shifts[1] + sum([x * own for own in shifts])


def in_steps(x):
    from math import sqrt

    low, high = x - 1, x + 1
    parts = [low, high, x][::-1]
    total = parts[0] * sqrt(2)
    total += parts[-1] // 2 + high % 3
    return -total if len(parts) > 2 else total


def divided(x, whole=7):
    """Python 2 drops the fraction of 7 / 2."""
    return x / 127.5 + whole / 2 - math.pi


def record(function):
    code = base64.b64encode(marshal.dumps(function.__code__)).decode("ascii")
    closure = [cell.cell_contents for cell in function.__closure__ or ()] or None
    return {"function": [code, function.__defaults__, closure], "results": [function(number) for number in NUMBERS]}


if __name__ == "__main__":
    with open("recorded.json") as file:
        recorded = json.load(file)
    version = ".".join(map(str, sys.version_info[:2]))
    recorded[version] = [record(function) for function in (closed_over(0.5, [1, 2.5]), in_steps, divided)]
    lines = [json.dumps(own) + ": " + json.dumps(recorded[own], sort_keys=True) for own in sorted(recorded)]
    with open("recorded.json", "w") as file:
        file.write("{\n" + ",\n".join(lines) + "\n}\n")
