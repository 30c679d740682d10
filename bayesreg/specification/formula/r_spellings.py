"""Telling someone who types R's factor(g), or mgcv's s(x, bs="cc"), how that is spelled here."""

import re
from collections.abc import Mapping, Sequence

_SMOOTHS = {"s", "te", "ti", "t2"}
_SMOOTH_OPTIONS = {"k", "bs", "fx", "m", "sp", "id", "xt", "pc"}
_TRUE = ("True", "TRUE", "T")


def advice(name: str, inputs: Sequence[str], options: Mapping[str, str]) -> str | None:
    """What to write for a call, from the text of its arguments, if it is one of R's."""
    if name in _SMOOTHS or (name == "smooth" and options.keys() & _SMOOTH_OPTIONS):
        return f"is mgcv's spelling. {_smooth(name, inputs or ['x'], options)}"
    first, second, *_ = *(inputs or ["x"]), ""
    match name:
        case "factor" | "as.factor":
            levels = re.sub(r"^c\((.*)\)$", r"[\1]", options.get("levels", ""))
            ours = f"C({first}, levels={levels})" if levels else f"C({first})"
        case "relevel":
            column = re.sub(r"^(?:as\.)?factor\((.*)\)$", r"\1", first)
            ours = f"C({column}, contr.treatment({options.get('ref', second) or '…'}))"
        case "ordered" | "as.ordered":
            ours = f"C({first}, contr.poly)"
        case "interaction":
            ours = " * ".join(f"C({x})" for x in inputs)
        case "c":
            ours = f"[{', '.join(inputs)}]"
        case "ifelse" | "pmin" | "pmax" | "ceiling" | "atan" | "asin" | "acos":
            renamed = {"ifelse": "where", "pmin": "minimum", "pmax": "maximum", "ceiling": "ceil"}
            ours = f"{renamed.get(name, f'arc{name[1:]}')}({', '.join(inputs)})"
        case "cbind":
            ours = f"{first} ~ …, with likelihood=Binomial(trials={' + '.join(inputs)!r})"
        case "Surv":
            status = options.get("event", second) or "status"
            ended = f"{status} == 0" if status.isidentifier() else f"({status}) == 0"
            ours = f"{first} ~ …, with likelihood=Weibull(), censoring=Censored(right={ended!r})"
            ours += ", or whichever condition is true of the censored rows"
        case "group":
            return f"can only be added as a term of its own, like (1 | {first})."
        case "ns":
            size = max(_number(options.get("df", second)) or 4, 3)
            return (
                f"is R's natural spline. Write spline({first}, {size}). That is a cubic spline "
                f"too, with even knots. Or let the rows choose its flexibility: smooth({first})."
            )
        case _:
            return None
    return f"is R's spelling. Write {ours}."


def _smooth(name: str, inputs: Sequence[str], options: Mapping[str, str]) -> str:
    bases, last = re.findall(r"['\"](\w+)['\"]", options.get("bs", "")), inputs[-1]
    if bases == ["re"] and len(inputs) == 1:
        return f"Write (1 | {last})."
    if bases == ["re"]:  # mgcv takes the groups and the slope in either order.
        slope, first = ":".join(inputs[:-1]), inputs[0]
        return (
            f"If {last} holds the groups, write (0 + {slope} | {last}). "
            f"If {first} does, write (0 + {':'.join(inputs[1:])} | {first})."
        )
    by_level = bases in (["fs"], ["sz"]) and len(inputs) > 1
    words = list(inputs[:-1] if by_level else inputs)
    count, notes = len(words), []
    if count > 2:
        return "A smooth here takes one or two inputs. For more, add smooths of one or two each."
    # mgcv counts the constant among its k columns, and k of s(x, z) is for both inputs together.
    if (k := _number(options.get("k", ""))) and (count == 1 or name != "s"):
        words.append(str(max(k - 1, 3)))
    if by_level or "by" in options:
        words.append(f"by={last if by_level else options['by']}")
    if by_level or ("id" in options and "by" in options):
        words.append("shared=True")
    if {"cc", "cp"} & set(bases):
        periods = ["…" if basis in ("cc", "cp") else "None" for basis in (bases * count)[:count]]
        words.append("period=…" if count == 1 else f"period=({', '.join(periods)})")
        notes.append("The period is the length of one cycle, such as 12 for months.")
    if name == "ti":
        notes.append("Beside smooths of its inputs, a surface holds only their interaction.")
    if by_level:
        notes.append(f"Add (1 | {last}) for the levels' means.")
    if options.get("fx") in _TRUE and count == 1 and not notes and "by" not in options:
        return f"Write spline({last}, {max((k or 10) - 1, 3)})."
    return " ".join([f"Write smooth({', '.join(words)}).", *notes])


def _number(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) < 9 else None
