"""A formula is text: whatever it says, nothing unlisted runs and nothing grows without bound."""

import builtins
import contextlib
import random
import re
from itertools import product

import formulaic
import numpy as np
import pytest
from designs import matrix, mixed_table
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import bayesreg as br
from bayesreg.specification.formula.guard import ELEMENTARY, TRANSFORMS
from bayesreg.specification.formula.parsing import Formula

TABLE = mixed_table(12)
PIECES = r"""x z g y 0 1 2 .5 1e999 + - * / : ** ^ %in% ~ | . , = == < & ( ) ( ) [ ] { } ` ' " \ #
    I( C( log( np.exp( gaussian( center( tripwire( tripwire() contr.sum lambda if None é"""
VALUES = """0 1 2 3 4 -1 0.5 1e300 1e-300 True None 'a' '2024-01-05' () (0,1) [1,2,3] [(0,1),(2,3)]
    ['a','b','c'] [None] [[]] contr.sum contr.poly contr.treatment('b') z"""
OPTIONS = """n width span centers period levels degree df knots lower_bound upper_bound raw center
    scale ddof include_intercept contrasts by shared"""
FACTORS = ["x", "z", "g", "h", "C(k)", "log(x)", "I(x * z)", "center(z)", "poly(x, 2)"]
WIDTHS = {
    "polynomial({x} / 1e9, {n})": lambda n: n,
    "gaussian({x}, {n})": lambda n: n,
    "sigmoid({x}, {n})": lambda n: n,
    "fourier({x}, {n})": lambda n: 2 * n,
    "spline({x}, {n})": lambda n: n,
    "bs({x}, df={n})": lambda n: n,
    "wavelet({x}, {n})": lambda n: 2**n - 1,
    "smooth({x}, {n})": lambda n: n,
    "smooth({x}, {n}, period=2)": lambda n: n,
    "smooth({x}, {n}, by=g)": lambda n: 3 * n + 3,  # With the heights of the levels.
    "smooth({x}, {n}, by=z)": lambda n: n + 1,
    "smooth({x}, {n}, by=g, shared=True)": lambda n: 3 * n + 3,
    "smooth({x}, z, {n})": lambda n: (n + 1) ** 2 - 1,
}


@pytest.fixture(autouse=True)
def tripwire(monkeypatch):
    calls = []
    for home in (builtins, np):
        monkeypatch.setattr(home, "tripwire", lambda *given: calls.append(given), raising=False)
    yield
    assert not calls


def columns_or_none(terms):
    """The columns, which must be finite, or None after a refusal in the user's own words."""
    try:
        phi = matrix(terms, TABLE)
    except br.BayesregError as refusal:
        assert not re.search(r"\bf\d+\b|_\d+_|__\w+__|<class", str(refusal)), terms
        return None
    except Exception as error:
        raise AssertionError(terms) from error
    assert np.isfinite(phi.to_numpy()).all(), terms
    return phi


def well_formed(rng, depth=2):
    """The words of some terms that formulaic reads too."""
    if not depth or rng.random() < 0.25:
        return [rng.choice(FACTORS)]
    left, right = (["(", *well_formed(rng, depth - 1), ")"] for _ in range(2))
    if rng.random() < 0.15:
        return ["(", *left, "+", *right, ")", "**", "2"]
    return [*left, rng.choice("++*:/"), *right]


def damaged(rng):
    words = well_formed(rng)
    words[rng.randrange(len(words))] = rng.choice([*FACTORS, *"+-*:/()01", ""])
    return words


def assert_formulaics(phi, terms):
    expected = formulaic.model_matrix(terms, TABLE, context={})
    assert list(phi) == list(expected), terms
    assert_allclose(phi, expected.to_numpy(float), atol=1e-12, err_msg=terms)


def scrambled(rng):
    return rng.choice(["", " "]).join(rng.choices(PIECES.split(), k=rng.randint(1, 7)))


def misused(rng):
    name = rng.choice([*TRANSFORMS, "C", "group"] * 4 + [*ELEMENTARY])
    first = rng.choice(["x", "x", "k", "g", "day", "flag", "x, z", None]) or misused(rng)
    options = rng.choices(VALUES.split(), k=rng.randint(0, 2))
    options += [f"{rng.choice(OPTIONS.split())}={rng.choice(VALUES.split())}"] * rng.randint(0, 1)
    return f"{name}({', '.join([first, *options])})"


def test_well_formed_terms_always_give_formulaics_columns():
    rng = random.Random(0)
    for terms in (" ".join(well_formed(rng)) for _ in range(60)):
        assert_formulaics(matrix(terms, TABLE), terms)


def test_damaged_terms_are_refused_or_read_as_formulaic_reads_them():
    rng, accepted = random.Random(0), 0
    for terms in (" ".join(damaged(rng)) for _ in range(200)):
        if (phi := columns_or_none(terms)) is not None:
            assert_formulaics(phi, terms)
            accepted += 1
    assert 40 < accepted < 160


@pytest.mark.parametrize("call", WIDTHS)
def test_every_basis_gives_its_columns_for_any_input_and_size(call):
    for x, n in product(["x", "k", "day", "log(x)", "scale(z)", "I(1e9 + x)"], [3, 4, 9]):
        terms = f"0 + {call.format(x=x, n=n)}"
        assert columns_or_none(terms).shape == (len(TABLE), WIDTHS[call](n)), terms


@pytest.mark.parametrize(("invent", "sensible"), [(scrambled, 5), (misused, 91)])
def test_any_terms_give_columns_or_a_refusal(invent, sensible):
    """Nonsense must not crash, and what is accepted must mean the same in new rows."""
    rng = random.Random(0)
    accepted = {
        terms: phi
        for terms in (invent(rng) for _ in range(1_500))
        if (phi := columns_or_none(terms)) is not None
    }
    assert len(accepted) >= sensible
    for terms, phi in accepted.items():
        again = matrix(terms, TABLE, TABLE[::-3])
        assert_allclose(again, phi[::-3], atol=1e-12, err_msg=terms)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.sampled_from(["{}", "y ~ {}", "y ~ I({})", "y ~ log(`{}`)"]), st.text(max_size=12))
def test_any_text_gives_a_formula_or_a_refusal(frame, text):
    with contextlib.suppress(br.BayesregError):
        assert isinstance(Formula.parse(frame.format(text)), Formula)


@pytest.mark.parametrize(
    "code",
    [
        "tripwire(x)",
        "np.tripwire(x)",
        "center(tripwire())",
        "{tripwire()}",
        "gaussian(x, n=tripwire())",
        "C(g, levels=[tripwire()])",
        "I(eval('tripwire()'))",
        "I((lambda: tripwire())())",
        "I([tripwire() for _ in x])",
        "I(f'{tripwire()}')",
        "I(x.__class__)",
        "I(log(x).sum())",
        "I((a := x))",
        "np.log(x, z)",
        "`tripwire()`",
    ],
)
def test_code_is_refused_on_either_side(code):
    for formula in (f"y ~ {code}", f"{code} ~ x"):
        with pytest.raises(br.BayesregError):
            br.least_squares(formula, TABLE)


def chain(operator, count, factor="I(x + {})"):
    return operator.join(map(factor.format, range(count)))


# Without its limit, most of these would run for hours or exhaust the memory.
TOO_LARGE = {
    "polynomial(x, 10**9)": "from 0 to 30",
    "gaussian(x, 10**9)": "5,000",
    "gaussian(x, z, n=(5000, 5000))": "number of centres",
    f"gaussian(x, n=({'5000,' * 100}))": "number of centres",
    "wavelet(x, 60)": "from 1 to 12",
    "fourier(x, 10**9)": "2,500",
    "I(x * 9**9**9**9)": "infinite",
    "gaussian(x, 4000):gaussian(z, 4000)": "5,000 columns",
    chain("*", 40): "too many terms",
    f"({chain('+', 100)})**9": "too many terms",
    chain("/", 1_000): "50 factors",
    chain(":", 30, "C(x > {})"): "categorical factors.*limit is 8",
    "(" * 5_000 + "x" + ")" * 5_000: "nest",
    "log(" * 100 + "x" + ")" * 100: "nests",
    "log(" * 5_000 + "x" + ")" * 5_000: "Cannot read",
    "x + " * 20_000 + "x": "characters.*limit is 50,000",
}


@pytest.mark.parametrize("terms", TOO_LARGE, ids=lambda terms: terms[:30])
def test_limits(terms):
    with pytest.raises(br.BayesregError, match=TOO_LARGE[terms]):
        matrix(terms, TABLE)


@pytest.mark.parametrize(("count", "message"), [(60, "like an ID"), (20_000, "2,000 levels")])
def test_an_id_column_is_refused(count, message):
    with pytest.raises(br.BayesregError, match=message):
        matrix("name", {"name": [f"person {number}" for number in range(count)]})
