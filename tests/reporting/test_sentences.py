import re

import numpy as np
import pandas as pd
import pytest

import bayesreg as br


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
def test_the_sentences_give_the_answers_of_the_questions(tmp_path):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"farm": list("abcde") * 12, "smoker": np.arange(60) % 4 == 0})
    data["region"] = np.where(data.farm < "c", "north", "south")
    data["arm"] = np.repeat(["old", "new"], 30)
    data["y"] = 9 * (data.arm == "old") * data.smoker + 5 * (data.farm > "b") + rng.normal(size=60)
    model = br.Model("y ~ arm * smoker + region / farm")
    text = br.report(model, data, tmp_path / "page.html", draws=100).path.read_text("utf-8")
    fit = model.fit(data)
    expected = {
        r"y is (\S+) \S+ to \S+ higher for south": fit.differences("region"),
        r"old, y is (\S+) \S+ to \S+ higher for smoker = 1": fit.differences("smoker", by="arm"),
    }
    for pattern, table in expected.items():
        assert float(re.search(pattern, text)[1]) == pytest.approx(table["mean"].iloc[-1], abs=0.01)
    assert "The data cannot tell" not in text
