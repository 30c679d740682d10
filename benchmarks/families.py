"""A model of each kind with groups, smooths or structured noise, and tables that suit them all."""

import numpy as np
import pandas as pd

import bayesreg as br

GAUSSIAN = {
    "intercepts": br.Model("y ~ x + (1 | g)"),
    "slopes": br.Model("y ~ x + (x | g)"),
    "two slopes": br.Model("y ~ x + z + (x + z | g)"),
    "uncorrelated": br.Model("y ~ x + (x || g)"),
    "nested": br.Model("y ~ x + (1 | g/kind)"),
    "crossed": br.Model("y ~ x + (1 | g) + (1 | h)"),
    "smooth by": br.Model("y ~ kind + smooth(x, 8, by=kind)"),
    "cyclic": br.Model("y ~ smooth(time, 8, period=12) + offset(z) + (1 | g)"),
    "surface": br.Model("y ~ smooth(x, z)"),
    "varying": br.Model("y ~ x", noise=br.Varying("x")),
    "varying by kind": br.Model("y ~ x + (1 | g)", noise=br.Varying("kind")),
    "proportional": br.Model("y ~ x", noise=br.ConstantPlusProportional("x")),
    "ar": br.Model("y ~ x + (1 | g)", correlation=br.ARMA(1, time="time", by="g")),
    "arma": br.Model("y ~ x", correlation=br.ARMA(1, 1, time="time")),
    "decay": br.Model("y ~ x", correlation=br.Decay("time", by="g")),
    "unstructured": br.Model(
        "y ~ x", correlation=br.Unstructured("visit", by="subject"), noise=br.Varying("C(visit)")
    ),
    "meta-analysis": br.Model("y ~ x + (1 | study)", noise=br.Known(sd="se")),
    "spatial": br.Model(
        "y ~ 1", correlation=br.Decay("x", "z", by="g", kind="matern32", nugget=True)
    ),
}
SAMPLED_ONLY = {
    "student, slopes": br.Model("y ~ x + (x | g)", likelihood=br.StudentT()),
    "laplace, smooth": br.Model(
        "y ~ smooth(x, 8) + C(h) + (1 | g)", prior={"C(h)": br.Laplace()}, likelihood=br.StudentT(4)
    ),
    "horseshoe, smooth": br.Model(
        "y ~ smooth(x, 8) + C(h) + (1 | g)", prior={"C(h)": br.Horseshoe(1)}
    ),
}


def grouped_table(rng, rows, levels):
    """Unbalanced groups and a series with gaps. Each effect's size is random, and may be near 0."""
    g, h = np.sort(np.arange(rows) ** 2 * levels // rows**2), rng.permutation(rows) % 5
    x, z = rng.uniform(0, 4, rows), rng.normal(size=rows)
    time = np.cumsum(rng.choice([1, 1, 1, 2], rows))
    noise, memory = rng.normal(size=rows), rng.uniform(0, 0.7)
    for row in range(1, rows):
        noise[row] += memory * noise[row - 1]
    effects = [
        rng.normal(size=levels)[g],
        rng.normal(size=levels)[g] * x / 2,
        rng.normal(size=5)[h],
        np.sin(2 * x) * (1 + z / 2),
        np.sin(2 * np.pi * time / 12),
    ]
    y = x + z + rng.uniform(size=5) ** 2 @ effects + noise * (0.4 + rng.uniform(0, 0.3) * x)
    kind = np.resize(["a", "b"], rows)
    table = pd.DataFrame({"y": y, "x": x, "z": z, "time": time, "g": g, "h": h, "kind": kind})
    return table.assign(subject=time // 3, visit=time % 3, study=time, se=0.2 + x / 4)
