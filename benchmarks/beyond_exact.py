"""What Student-t noise and the horseshoe gain, at the sampler's default settings.

python benchmarks/beyond_exact.py
"""

import arviz
import numpy as np

import bayesreg as br


def sampled(model, *data):
    draws = model.sample(*data, seed=1)
    tree = draws.to_arviz()
    ess = min(float(values.min()) for values in arviz.ess(tree).data_vars.values())
    divergences = int(tree["sample_stats"]["diverging"].sum())
    print(f"{model}\n  {divergences} divergences, least bulk ESS {ess:,.0f}")
    return draws


def outliers():
    x = np.linspace(0, 1, 200)
    data = {"x": x, "y": 1 + 2 * x + np.random.default_rng(0).normal(0, 0.3, 200) + 10 * (x > 0.95)}
    results = {
        "Student-t": sampled(br.Model("y ~ x", likelihood=br.StudentT()), data),
        "Gaussian": br.Model("y ~ x").fit(data),
    }
    for name, result in results.items():
        mean, sd = result.summary().loc["x", ["mean", "sd"]]
        print(
            f"  {name}: slope {mean:.2f} ± {sd:.2f}, {abs(mean - 2) / sd:.1f} sds from the true 2"
        )


def sparsity():
    rng = np.random.default_rng(0)
    phi = rng.normal(size=(2080, 100))
    t = phi[:, :5] @ [3, -2, 2, 1.5, -1] + rng.normal(size=len(phi))
    results = {
        "horseshoe": sampled(br.Model(prior=br.Horseshoe(5)), phi[:80], t[:80]),
        "learned ridge": br.Model(prior=br.Normal(sd=br.HalfNormal(2))).fit(phi[:80], t[:80]),
    }
    for name, result in results.items():
        error = np.sqrt(np.mean((t[80:] - result.predict(phi[80:], None)["mean"]) ** 2))
        print(f"  {name}: RMSE {error:.2f} on 2,000 held-out rows, where the noise is 1")


if __name__ == "__main__":
    outliers()
    sparsity()
