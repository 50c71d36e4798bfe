import pickle

import numpy as np
import pytest

from gpuforest import RandomForestClassifier
from gpuforest.sampling import RandomOverSampler

pd = pytest.importorskip("pandas")
pytestmark = pytest.mark.filterwarnings("ignore:.*identifier")


@pytest.mark.parametrize("n_rows", [1000, 40_000])
def test_copies_do_not_make_an_identifier_a_level(n_rows):
    rows = np.arange(n_rows)
    y = rows % 20 == 0
    X = pd.DataFrame({"a": rows / n_rows + y, "mail": [f"user{row}@example.org" for row in rows]})
    forest = RandomForestClassifier(5, random_state=0, device="cpu")

    forest.fit(*RandomOverSampler(random_state=0).fit_resample(X, y))

    assert b"example.org" not in pickle.dumps(forest)
    assert forest.score(X.assign(mail="new"), y) == 1


def test_levels_whose_rows_repeat_by_chance_are_kept():
    levels = np.r_[np.arange(200).repeat(5), 200:400]
    X, y = pd.DataFrame({"shop": pd.Categorical(levels)}), (levels < 200) & (levels % 2 == 0)

    assert RandomForestClassifier(20, random_state=0, device="cpu").fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("n_shops", [500, 10**9])
def test_copies_do_not_spell_out_a_rare_level(n_shops):
    shops, y = np.random.default_rng(0).integers(0, n_shops, 1000), np.arange(1000) < 200
    X = pd.DataFrame({"a": np.arange(1000), "shop": [f"<shop {shop}>" for shop in shops]})
    forest = RandomForestClassifier(5, random_state=0, device="cpu")

    content = pickle.dumps(forest.fit(*RandomOverSampler(random_state=0).fit_resample(X, y)))

    for name, n_rows in X["shop"].value_counts().items():
        assert (name.encode() in content) == (n_rows >= 3)
