"""Related levels, against a dense covariance of the rows on a grid of the two scales."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesreg as br


def kinship(count, rng):
    """The additive relationships of a random pedigree with six founders."""
    matrix = np.eye(count)
    for child in range(6, count):
        parents = rng.choice(child, 2, replace=False)
        matrix[child, :child] = matrix[:child, child] = matrix[parents, :child].mean(axis=0)
        matrix[child, child] += matrix[tuple(parents)] / 2
    names = [f"a{number}" for number in range(count)]
    return pd.DataFrame(matrix, names, names)


RNG = np.random.default_rng(0)
KINSHIP = kinship(30, RNG)
# Markers give a singular matrix. Most of the animals have rows, and some have several.
MARKERS = RNG.normal(size=(30, 12))
GENOMIC = pd.DataFrame(MARKERS @ MARKERS.T / 12, KINSHIP.index, KINSHIP.index)
ANIMALS, X = RNG.integers(3, 30, 50), RNG.normal(size=50)
ETA = X + (np.linalg.cholesky(KINSHIP) @ RNG.normal(size=30))[ANIMALS]
DATA = pd.DataFrame({"id": KINSHIP.index[ANIMALS], "x": X, "y": RNG.normal(ETA, 0.7)}).assign(
    w=RNG.uniform(0.5, 2, 50), pen=np.arange(50) % 4, count=RNG.poisson(np.exp(1 + ETA / 2))
)
FIXED = {"Intercept": br.Normal(sd=3), "x": br.Normal(sd=3)}


def model(matrix=KINSHIP, formula="y ~ x + (1 | id)", **arguments):
    return br.Model(formula, prior={"(1 | id)": br.Related(matrix)}, **arguments)


def brute_force(matrix, multiplier, beside):
    """The log evidence; and the means and sds of σ, τ and every animal's effect."""
    logs = np.linspace(-6, 2, 81)
    sigma, tau = (np.exp(each).ravel() for each in np.meshgrid(logs, logs))
    own = np.eye(30)[ANIMALS] * np.c_[multiplier]
    between = tau[:, None, None] ** 2 * (matrix.to_numpy() @ own.T)
    noise = sigma[:, None, None] ** 2 * np.diag(1 / DATA.w)
    covariance = 9 * (1 + np.outer(X, X)) + beside + own @ between + noise
    precision, y = np.linalg.inv(covariance), DATA.y.to_numpy()
    heights = -(precision @ y @ y + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2
    heights += sum(stats.halfnorm.logpdf(x) + np.log(0.1 * x) for x in (sigma, tau))
    gain = between @ precision
    means = np.column_stack([sigma, tau, gain @ y])
    variances = np.outer(tau**2, np.diag(matrix)) - np.sum(gain * between, axis=2)
    weights = special.softmax(heights)
    spreads = (means - weights @ means) ** 2 + np.pad(variances, ((0, 0), (2, 0)))
    return special.logsumexp(heights), weights @ means, np.sqrt(weights @ spreads)


@pytest.mark.parametrize(
    ("matrix", "term", "pens"),
    [
        (KINSHIP, "(1 | id)", 4),
        (GENOMIC, "(1 | id)", 4),
        (KINSHIP, "(0 + x | id)", 4),
        (KINSHIP, "(1 | id)", 40),  # So many other columns that nothing is rotated.
        (GENOMIC, "(1 | id)", 40),
    ],
)
def test_the_posterior_is_that_of_the_dense_covariance(matrix, term, pens):
    pen, order = np.arange(50) % pens, np.random.default_rng(1).permutation(30)
    related = br.Related(matrix.iloc[order, ::-1], sd=br.HalfNormal(1))
    prior = FIXED | {term: related, "(1 | pen)": br.Normal(sd=0.2)}
    stated = br.Model(
        f"y ~ x + {term} + (1 | pen)", prior=prior, noise=br.HalfNormal(1), weights="w"
    )
    fit, effect = stated.fit(DATA.assign(pen=pen)), "x" if "x" in term else "Intercept"
    multiplier = X if effect == "x" else np.ones(50)
    evidence, means, sds = brute_force(matrix, multiplier, 0.04 * (pen == pen[:, None]))
    levels = [f"{term}[{name}{', x' if effect == 'x' else ''}]" for name in matrix.index]
    found = fit.summary().loc[["sigma", f"sd({effect} | id)", *levels]]
    assert fit.log_evidence == pytest.approx(evidence, abs=0.01)
    np.testing.assert_allclose((found["mean"] - means) / sds, 0, atol=0.02)
    np.testing.assert_allclose(found["sd"], sds, rtol=0.02)


def test_a_level_without_rows_is_predicted_from_its_relatives():
    fit = model().fit(DATA)
    assert "a0" not in DATA.id.tolist()
    expected = fit.contrast({"Intercept": 1, "(1 | id)[a0]": 1})
    found = fit.predict({"id": ["a0"], "x": [0]}).iloc[0]
    assert [found["mean"], found["curve_sd"]] == pytest.approx(expected[:2].tolist(), rel=1e-3)
    assert abs(fit.mean["(1 | id)[a0]"]) > 0.1


def test_an_average_over_the_population_is_over_levels_of_the_mean_variance():
    prior = {"(1 | id)": br.Related(2 * KINSHIP, sd=0.5)}
    fit = br.Model("count ~ C(pen) + (1 | id)", prior=prior, likelihood=br.Poisson()).fit(DATA)
    ratios = fit.means("pen", over=DATA[["x"]])["mean"] / fit.means("pen")["mean"]
    np.testing.assert_allclose(ratios, np.exp(np.diag(KINSHIP).mean() / 4), rtol=0.02)


def test_the_identity_is_an_ordinary_group_and_the_units_of_a_matrix_do_not_matter():
    plain = br.Model("y ~ x + (1 | id)", prior={"(1 | id)": br.Normal(sd=br.HalfNormal(1))})
    identity = br.Related(0 * KINSHIP + np.eye(30), sd=br.HalfNormal(1))
    same = br.Model("y ~ x + (1 | id)", prior={"(1 | id)": identity})
    assert same.fit(DATA).log_evidence == pytest.approx(plain.fit(DATA).log_evidence, abs=1e-3)
    fits = [model(KINSHIP * unit).fit(DATA) for unit in (1, 1e-8)]
    np.testing.assert_allclose(fits[0].mean, fits[1].mean, atol=1e-3)


def test_leaving_out_a_row_is_refitting_without_it():
    prior = FIXED | {"(1 | id)": br.Related(KINSHIP, sd=br.HalfNormal(1))}
    stated = br.Model("y ~ x + (1 | id)", prior=prior, noise=br.HalfNormal(1))
    fit, of_first = stated.fit(DATA), (DATA.id == DATA.id[0]).to_numpy()
    by_row, by_animal = fit.loo(DATA), fit.loo(DATA.assign(k=~of_first), leave_out="k")
    for found, rest in [(by_row, DATA[1:]), (by_animal, DATA[~of_first])]:
        expected = fit.log_evidence - stated.fit(rest).log_evidence
        assert np.asarray(found.pointwise)[0] == pytest.approx(expected, abs=0.01)


def test_a_model_file_names_the_matrix_and_a_saved_fit_holds_it(tmp_path):
    KINSHIP.to_csv(tmp_path / "kinship.csv")
    (tmp_path / "model.toml").write_text(
        'formula = "y ~ x + (1 | id)"\n[prior."(1 | id)"]\nkind = "related"\nmatrix = "kinship.csv"'
    )
    assert br.read_model(tmp_path / "model.toml")[0] == model()
    model().fit(DATA[:30]).save(tmp_path / "first.fit")
    streamed = br.load(tmp_path / "first.fit").update(DATA[30:])
    np.testing.assert_allclose(streamed.summary(), model().fit(DATA).summary(), atol=1e-4)


@pytest.mark.parametrize("beside", [{}, {"family": 0.3, "row": 0.5}], ids=["alone", "with others"])
def test_many_related_levels_with_one_count_each_match_nested_quadrature(beside):
    """Half of a full sibling's variance is its family's, so the integral falls apart by family."""
    rng, names, sd = np.random.default_rng(0), [f"a{number:03}" for number in range(400)], 1.2
    matrix = (np.eye(400) + np.kron(np.eye(80), np.ones((5, 5)))) / 2
    counts = rng.poisson(np.exp(sd * np.linalg.cholesky(matrix) @ rng.normal(size=400)))
    related = br.Related(pd.DataFrame(matrix, names, names), sd=sd)
    prior = {"Intercept": br.Normal(sd=1), "(1 | id)": related}
    prior |= {f"(1 | {name})": br.Normal(sd=each) for name, each in beside.items()}
    stated = br.Model(f"y ~ {' + '.join(list(prior)[1:])}", prior=prior, likelihood=br.Poisson())
    fit = stated.fit({"y": counts, "id": names, "row": names, "family": np.arange(400) // 5})

    grid = np.linspace(-8, 8, 801)
    to_family, to_row = (
        0.02 * stats.norm.pdf(grid[:, None], grid, np.hypot(sd / np.sqrt(2), beside.get(name, 0)))
        for name in ("family", "row")
    )
    of_rows = stats.poisson.pmf(counts[:, None], np.exp(grid)) @ to_row
    of_families = of_rows.reshape(80, 5, -1).prod(axis=1) @ to_family
    heights = np.log(of_families).sum(axis=0) + stats.norm.logpdf(grid)
    weights = special.softmax(heights)
    mean, spread = weights @ grid, np.sqrt(np.cov(grid, aweights=weights, ddof=0))
    allowed, found = 4 * fit.integration_error, fit.summary().loc["Intercept"]
    assert fit.integration_error < 0.02
    assert fit.log_evidence == pytest.approx(special.logsumexp(heights, b=0.02), abs=allowed)
    assert [found["mean"], found["sd"]] == pytest.approx([mean, spread], abs=allowed * spread)


def changed(row, column, value):
    matrix = KINSHIP.copy()
    matrix.iloc[row, column] = value
    return matrix


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (changed(2, 7, 0.9), "not symmetric for 'a2' and 'a7'"),
        (changed(2, 7, np.nan), "no finite number for 'a2' and 'a7'"),
        (changed(9, 9, 0.1), "not positive semi-definite.*shows at 'a9'"),
        (KINSHIP.iloc[:-1, :-1], "lacks 'a29', which 'id' has from row"),
        (KINSHIP.rename(columns={"a1": "b"}), "rows for 'a1' and columns for 'b'"),
        (KINSHIP.rename(index={"a1": "a2"}), "'a2' twice"),
        (KINSHIP.iloc[:, 1:], "must be square"),
        (KINSHIP.to_numpy(), "labelled by level"),
    ],
)
def test_a_faulty_matrix_is_refused_by_name(matrix, message):
    with pytest.raises(br.BayesregError, match=message):
        model(matrix).fit(DATA)


@pytest.mark.parametrize(
    "stated",
    [model(), model(GENOMIC), model(formula="count ~ x + (1 | id)", likelihood=br.Poisson())],
    ids=["pedigree", "singular", "poisson"],
)
def test_the_sampler_agrees(stated):
    assert br.verify(stated.fit(DATA), stated.sample(DATA, seed=1)).status == "agree"
