import json
import re

import pytest

import bayesreg as br
from bayesreg.model import prepare
from bayesreg.storage import model_file

FORMULA = 'formula = "y ~ x"\n'


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "model.toml").write_bytes(text.encode(encoding))
        return br.read_model(tmp_path / "model.toml")

    return read


def test_every_example_opens_and_finds_its_data(models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = sorted(models.glob("*.toml"))
    assert len(files) >= 9
    for file in files:
        model, data = br.read_model(file)
        assert len(prepare(model, data)[1]) >= 8


DECLARED = {
    'prior = { kind = "normal", mean = [1, 2], cov = [[2, 1], [1, 2]] }': {
        "prior": br.Normal([1, 2], cov=[[2, 1], [1, 2]])
    },
    'prior = { kind = "scaled_normal", precision = 2 }': {"prior": br.ScaledNormal(precision=2)},
    'prior.kind = "flat"\nnoise.kind = "flat"': {"prior": br.Flat(), "noise": br.Flat()},
    'prior = { kind = "normal", precision = { kind = "gamma_precision", shape = 1, rate = 2 } }': {
        "prior": br.Normal(precision=br.GammaPrecision(1, 2))
    },
    '[prior]\nkind = { kind = "laplace" }\nsd = { kind = "horseshoe", expected_nonzero = 2 }': {
        "prior": {"kind": br.Laplace(), "sd": br.Horseshoe(2)}
    },
    'noise = { kind = "known", precision = 4 }': {"noise": br.Known(precision=4)},
    'noise = { kind = "half_normal", scale = 4 }': {"noise": br.HalfNormal(4)},
    'noise = { kind = "half_student_t", df = 3, scale = 4 }': {"noise": br.HalfStudentT(3, 4)},
    'noise = { kind = "exponential", scale = 4 }': {"noise": br.Exponential(scale=4)},
    'noise.kind = "jeffreys"\nweights = "n"': {"noise": br.Jeffreys(), "weights": "n"},
    '[noise]\nkind = "varying"\nformula = "x"\nprior = { kind = "normal", sd = 2 }\n'
    'baseline = { kind = "half_cauchy", scale = 3 }': {
        "noise": br.Varying("x", prior=br.Normal(sd=2), baseline=br.HalfCauchy(3))
    },
    'prior.g = { kind = "correlated", eta = 2, sd = { kind = "half_normal", scale = 1 } }': {
        "prior": {"g": br.Correlated(sd=br.HalfNormal(1), eta=2)}
    },
    '[prior."(x | g)"]\nkind = "correlated"\n'
    'sd = [{ kind = "half_normal", scale = 1 }, { kind = "half_cauchy", scale = 2 }]': {
        "prior": {"(x | g)": br.Correlated(sd=[br.HalfNormal(1), br.HalfCauchy(2)])}
    },
    'noise = { kind = "constant_plus_proportional", column = "x" }': {
        "noise": br.ConstantPlusProportional("x")
    },
    '[correlation]\nkind = "arma"\np = 1\nq = 2\ntime = "t"\nby = "g"\n'
    'prior."ar[1]" = { kind = "beta", a = 2, b = 3 }': {
        "correlation": br.ARMA(1, 2, time="t", by="g", prior={"ar[1]": br.Beta(2, 3)})
    },
    'correlation = { kind = "decay", columns = ["a", "b"], shape = "matern32", nugget = true }': {
        "correlation": br.Decay("a", "b", kind="matern32", nugget=True)
    },
    'likelihood = { kind = "student_t", df = 4 }': {"likelihood": br.StudentT(4)},
    'likelihood = { kind = "gaussian" }\ncounts = "n"': {
        "likelihood": br.Gaussian(),
        "counts": "n",
    },
    'likelihood = { kind = "binomial", trials = "a + b", link = "probit" }': {
        "likelihood": br.Binomial("a + b", link="probit")
    },
    'likelihood = { kind = "binomial", success = "dead" }': {
        "likelihood": br.Binomial(success="dead")
    },
    'likelihood = { kind = "poisson", zeros = "x" }': {"likelihood": br.Poisson(zeros="x")},
    'likelihood = { kind = "negative_binomial", shape = 2 }': {
        "likelihood": br.NegativeBinomial(shape=2)
    },
    'likelihood = { kind = "gamma", shape = { kind = "half_normal", scale = 5 } }': {
        "likelihood": br.Gamma(shape=br.HalfNormal(5))
    },
    'likelihood = { kind = "proportion", precision = 9 }': {
        "likelihood": br.Proportion(precision=9)
    },
    'likelihood = { kind = "ordinal", levels = ["low", "high"] }': {
        "likelihood": br.Ordinal(["low", "high"])
    },
    'likelihood = { kind = "ordinal", levels = [1, 2.5, "3+"] }': {
        "likelihood": br.Ordinal([1, 2.5, "3+"])
    },
    'likelihood.kind = "weibull"\ncensoring = { kind = "censored", left = 1, right = "alive" }': {
        "likelihood": br.Weibull(),
        "censoring": br.Censored(left=1, right="alive"),
    },
    'censoring = { upper = "end" }': {"censoring": br.Censored(upper="end")},
    'likelihood = "poisson"': {"likelihood": br.Poisson()},
    'noise = { kind = "known", sd = "se" }': {"noise": br.Known(sd="se")},
    'correlation = { kind = "unstructured", time = "visit", by = "id", eta = 1 }': {
        "correlation": br.Unstructured("visit", by="id", eta=1)
    },
}


@pytest.mark.parametrize(("text", "arguments"), DECLARED.items())
def test_a_file_declares_the_model_that_python_does(read, text, arguments):
    model, data = read(FORMULA + text)
    assert (model, data) == (br.Model("y ~ x", **arguments), None)
    assert (
        model_file.model_from(json.loads(json.dumps(model_file.as_table(model))), br.Model) == model
    )


def test_the_manuals_model_files_are_valid(read, models):
    page = (models.parent / "docs/formats.md").read_text()
    examples = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    seasons, lifetimes = (read(text)[0] for text in examples)
    assert (seasons.correlation.columns, lifetimes.likelihood) == (("month",), br.Weibull())


def test_a_file_from_notepad_opens(read):
    assert read('formula = "größe ~ x"\r\n', "utf-8-sig")[0].formula == "größe ~ x"
    with pytest.raises(br.BayesregError, match="not UTF-8"):
        read(FORMULA, "utf-16")


@pytest.mark.parametrize(
    ("data", "rows"),
    [
        ('"a.csv"', 2),
        ('"?.csv"', 4),
        ('["a.csv", "b.csv"]', 4),
        ('{ path = "*.csv", missing = [3] }', 2),
        ('["a.csv", { path = "b.csv", skip = 2 }]', 3),
    ],
)
def test_data_lie_beside_the_file_whatever_the_folder_is_called(tmp_path, data, rows):
    folder = tmp_path / "trial [2]"
    folder.mkdir()
    for name, value in {"a": 1, "b": 2}.items():
        (folder / f"{name}.csv").write_text(f"y\n{value}\n3\n")
    (folder / "model.toml").write_text(f'formula = "y ~ 1"\ndata = {data}')
    model, found = br.read_model(folder / "model.toml")
    assert model.fit(found).rows_used == rows


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("priors = 1", "no key 'priors'. Did you mean 'prior'"),
        ('prior = { kind = "Normal", sd = 1 }', "prior: .* Did you mean 'normal'"),
        ('noise = { kind = "halfnormal", scale = 1 }', "Did you mean 'half_normal'"),
        ('noise = { kind = "normal", sd = 1 }', "The kinds are 'known', 'gamma_precision'"),
        ('noise = { kind = "half_normal", scal = 1 }', "Did you mean 'scale'"),
        ('noise = { kind = "gamma_precision", shape = 1 }', "needs 'rate'"),
        ('noise = { kind = ["known"] }', "There is no kind"),
        ("noise = 3", "noise: This must be a table with a kind"),
        ("prior = { sd = 3 }", "prior: This must be a table with a kind"),
        ('prior = { kind = "normal", sd = true }', "prior: sd: This must be a number"),
        ('prior.x = { kind = "normal", sd = -1 }', "prior: 'x': The sd of Normal must be greater"),
        ('prior.a.b = { kind = "flat" }', "dots need quotes"),
        ('[noise]\nkind = "flat"\ndata = "a.csv"', r"before any \[section\]"),
        ("weights = 3", "weights: This must be text in quotes, not 3"),
        (
            'noise = { kind = "half_normal", scale = "2" }',
            "noise: scale: This must be a number, not '2'",
        ),
        ('correlation = { kind = "ar", p = 1 }', "correlation: .*Did you mean 'arma'"),
        ('correlation = { kind = "arma", p = 1.5 }', "p: This must be a whole number"),
        ('correlation = { kind = "decay", columns = "t" }', "columns: This must be a list"),
        ("data = 3", "data: This must be a path"),
        ("data = []", "data: This must be a path"),
        ('data = { path = "a.csv", decimals = "," }', "Did you mean 'decimal'"),
        ('data = { decimal = "," }', "needs the file too"),
        ('data = "C:\\Users\\a.csv"', r"not valid TOML.*line 2.*backslashes"),
        ("data = " + "[" * 5_000, "not valid TOML"),
    ],
    ids=lambda text: text[:40],
)
def test_mistakes_are_named(read, text, message):
    with pytest.raises(br.BayesregError, match=rf"model\.toml.*{message}"):
        read(FORMULA + text)


def test_absent_empty_and_oversized_files_are_refused(read, tmp_path, monkeypatch):
    with pytest.raises(br.BayesregError, match="There is no formula"):
        read("")
    with pytest.raises(br.BayesregError, match=r"Did you mean 'model\.toml'"):
        br.read_model(tmp_path / "modle.toml")
    monkeypatch.setattr(model_file, "MAX_BYTES", 10)
    with pytest.raises(br.BayesregError, match="past the limit"):
        read(FORMULA)
