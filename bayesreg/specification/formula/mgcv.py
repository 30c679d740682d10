"""Telling someone who types mgcv's s(x, bs="cc") how that term is spelled here."""

from collections.abc import Mapping, Sequence

from bayesreg.errors import BayesregError

FUNCTIONS = {"s", "te", "ti", "t2"}
OPTIONS = {"k", "bs", "fx", "m", "sp", "id", "xt", "pc"}


def refusal(label: str, name: str, inputs: Sequence[str], options: Mapping[str, str]) -> Exception:
    """The refusal of an mgcv call, from the text of its arguments."""
    basis, last = options.get("bs", "").strip("'\""), inputs[-1] if inputs else "g"
    if basis == "re":
        effect = f"0 + {':'.join(inputs[:-1])}" if len(inputs) > 1 else "1"
        return BayesregError(f"{label} is mgcv's spelling. Write ({effect} | {last}).")
    by_level = basis in ("fs", "sz") and len(inputs) > 1
    words = list(inputs[:-1] if by_level else inputs) or ["x"]
    # mgcv counts the constant among its k columns, and k of s(x, z) is for both inputs together.
    size = max(int(options["k"][:9]) - 1, 3) if options.get("k", "").isdecimal() else None
    if size and (len(words) == 1 or name != "s"):
        words.append(str(size))
    if by_level or "by" in options:
        words.append(f"by={last if by_level else options['by']}")
    if by_level or ("id" in options and "by" in options):
        words.append("shared=True")
    note = ""
    if basis in ("cc", "cp"):
        words.append("period=…")
        note = " The period is the length of one cycle, such as 12 for months."
    elif name == "ti":
        note = " Beside smooths of its inputs, a surface holds only their interaction."
    elif by_level:
        note = f" Add (1 | {last}) for the levels' means."
    spelling = f"smooth({', '.join(words)})"
    if options.get("fx") in ("True", "TRUE", "T") and len(inputs) == 1:
        spelling = f"spline({inputs[0]}, {size or 9})"
    return BayesregError(f"{label} is mgcv's spelling. Write {spelling}.{note}")
