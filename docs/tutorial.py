"""Draw the pictures of tutorial.md: `python docs/tutorial.py [FOLDER]`."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from PIL import Image

import bayesreg as br

DOCS = Path(__file__).parent
CURVE, LINE, SINE = (
    pd.read_csv(DOCS.parent / f"models/data/{name}.csv") for name in ("curve", "line", "sine")
)
PRIOR, NOISE = br.Normal(precision=2), br.Known(sd=0.2)
TRUTH = {"color": "C1", "linestyle": "--", "linewidth": 1.2}


def panels(rows, columns, size=(3.0, 2.6), **options):
    figsize = (size[0] * columns, size[1] * rows)
    return plt.subplots(rows, columns, figsize=figsize, layout="constrained", **options)[1]


def draw_sine(ax):
    x = np.linspace(0, 1, 200)
    ax.plot(x, np.sin(2 * np.pi * x), label="sin(2πx)", **TRUTH)
    ax.set_ylim(-1.8, 1.8)


def fresh_rows(count, sd, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=count)
    return pd.DataFrame({"x": x, "t": np.sin(2 * np.pi * x) + rng.normal(0, sd, count)})


def degrees():
    axes = panels(1, 4, (2.4, 2.6), sharey=True)
    for ax, degree in zip(axes, (0, 1, 3, 9), strict=True):
        br.plots.fit(br.least_squares(f"t ~ polynomial(x, {degree})", CURVE), CURVE, ax=ax)
        draw_sine(ax)
        ax.set_title(f"degree {degree}")
        ax.label_outer()
    axes[0].legend(loc="lower left")


def errors():
    def draw(ax, steps, fits, label):
        for name, rows in (("training", CURVE), ("test", fresh_rows(1000, 0.3, seed=0))):
            rms = [np.sqrt(np.mean((fit.predict(rows) - rows["t"]) ** 2)) for fit in fits]
            ax.plot(steps, rms, "o-", markersize=3, label=name)
        ax.set_xlabel(label)

    left, right = panels(1, 2, (4.2, 3), sharey=True)
    fits = [br.least_squares(f"t ~ polynomial(x, {degree})", CURVE) for degree in range(10)]
    draw(left, range(10), fits, "degree")
    logs, options = np.arange(-36, 3), {"penalize_intercept": True}
    fits = [
        br.penalized("t ~ polynomial(x, 9)", CURVE, strength=s, **options) for s in np.exp(logs)
    ]
    draw(right, logs, fits, "ln λ, at degree 9")
    left.set(ylabel="root-mean-square error", xticks=range(10))
    left.legend()


def paths():
    for ax, q, name in zip(panels(1, 2, (4.6, 3.2)), (2, 1), ("ridge", "lasso"), strict=True):
        br.plots.path(br.penalized("t ~ sigmoid(x, 5, width=0.05)", SINE, q=q), ax=ax)
        ax.set_title(name)
    ax.figure.axes[0].get_legend().remove()


def evidence():
    stated = {"prior": br.Normal(precision=5e-3), "noise": br.Known(precision=11.1)}
    models = [br.Model(f"t ~ polynomial(x, {degree})", **stated) for degree in range(10)]
    ax = panels(1, 1, (5, 3))
    ax.plot([model.fit(CURVE).log_evidence for model in models], "o-")
    ax.set(xlabel="degree", ylabel="log evidence", xticks=range(10))


def bases():
    terms = ("polynomial(x, 9)", "gaussian(x, 9)", "sigmoid(x, 9, width=0.1)")
    for ax, term in zip(panels(1, 3), terms, strict=True):
        br.plots.basis(term, {"x": [-1, 1]}, ax=ax).set(title=term, ylabel="")


def line():
    w0, w1 = np.meshgrid(*[np.linspace(-1.5, 1.5, 151)] * 2)
    fit, axes = br.Model("t ~ x", prior=PRIOR, noise=NOISE).fit(), panels(4, 3, (2.6, 2.3))
    for (likelihood, posterior, lines), count in zip(axes, (0, 1, 2, 20), strict=True):
        for row in range(fit.rows_used, count):
            fit = fit.update(LINE[row : row + 1])
        if count:
            x, t = LINE.iloc[count - 1]
            likelihood.contourf(w0, w1, np.exp(-((t - w0 - w1 * x) ** 2) / 0.08), cmap="Blues")
            likelihood.set_title(f"likelihood of point {count}")
        likelihood.set_visible(count > 0)
        br.plots.posterior(fit, "Intercept", "x", ax=posterior)
        posterior.set_title(f"posterior after {count}" if count else "prior")
        for ax in (likelihood, posterior):
            ax.plot(-0.3, 0.5, "+", color="C1", markersize=10, markeredgewidth=2)
            ax.set(xlim=(-1.5, 1.5), ylim=(-1.5, 1.5), xlabel="intercept", ylabel="slope")
        br.plots.curves(fit, LINE[:count], span=(-1, 1), count=6, ax=lines)
        lines.plot([-1, 1], [-0.8, 0.2], **TRUTH)
        lines.set(ylim=(-1.2, 1.2), title="six sampled lines")


def nine_gaussians():
    model = br.Model("t ~ 0 + gaussian(x, 9, span=(0, 1))", prior=PRIOR, noise=NOISE)
    axes = panels(2, 4, (2.4, 2.3), sharex=True, sharey=True)
    for (above, below), count in zip(axes.T, (1, 2, 4, 25), strict=True):
        fit = model.fit(rows := SINE[:count])
        br.plots.fit(fit, rows, span=(0, 1), ax=above).set_title(f"N = {count}")
        br.plots.curves(fit, rows, span=(0, 1), count=5, ax=below)
        for ax in (above, below):
            draw_sine(ax)
            ax.set_ylim(-2.5, 2.5)
            ax.label_outer()
    above.figure.legend(*above.get_legend_handles_labels(), loc="outside lower center", ncols=5)


def robbins_monro():
    phi, t = np.column_stack([np.ones(len(LINE)), LINE["x"]]), LINE["t"].to_numpy()
    best, ax = br.least_squares(phi, t).coef, panels(1, 1, (5.5, 3.2))
    picks = np.random.default_rng(0).integers(len(t), size=20_000)
    counts = np.unique(np.geomspace(1, len(picks), 300).astype(int))
    learners = {
        "steps of 4/(10 + n)": br.RobbinsMonro(2, a=4, b=10, kappa=1, average=False),
        "default, averaged": br.RobbinsMonro(2),
    }
    for label, learner in learners.items():
        gaps = []
        for batch in np.split(picks, counts[:-1]):
            learner.learn(phi[batch], t[batch])
            gaps.append(np.linalg.norm(learner.coef - best))
        ax.loglog(counts, gaps, linewidth=1, label=label)
    ax.set(xlabel="steps", ylabel="distance from least squares")
    ax.legend()


def main(folder):
    plt.rcParams.update({"font.size": 9, "axes.spines.top": False, "axes.spines.right": False})
    folder.mkdir(parents=True, exist_ok=True)
    for draw in (degrees, errors, paths, evidence, bases, line, nine_gaussians, robbins_monro):
        draw()
        plt.savefig(path := folder / f"{draw.__name__}.png", dpi=90)
        plt.close()
        Image.open(path).convert("RGB").quantize().save(path, optimize=True)  # For a smaller file.


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else DOCS / "images")
