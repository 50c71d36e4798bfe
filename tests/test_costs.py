"""What each operation asks of a GPU: its calls grow with depth or rounds, and with nothing else."""

from dataclasses import replace
from itertools import pairwise

import pytest

from gpuforest._backends.cuda.grow import growth
from gpuforest._backends.cuda.grow.growth import MEDIUM_CELLS
from gpuforest.sampling import SMOTE, RandomOverSampler, RandomUnderSampler
from tests.emulator.operations import ON_GPU, OPERATIONS, Size, imbalanced

pytestmark = pytest.mark.filterwarnings("ignore:.*out.of.bag:UserWarning")

# A row has 24 bytes, and the roots are large nodes.
SMALL, LARGE = Size(1200, 2, max_depth=1, n_columns=6), Size(1800, 12, max_depth=1, n_columns=6)
CALLS = ("launches", "routines", "memsets", "allocations", "queries", "uploads", "waits")

# The bytes that may go up and down for each row.
ROW_BYTES = {
    "fit": (26, 0),
    "fit-multiclass": (26, 0),
    "fit-regression": (32, 0),
    "fit-extra": (26, 0),
    "fit-oblique": (34, 24),  # a short table is its own sample
    "fit-categories": (26, 0),
    "fit-sparse": (37, 15),  # the host codes the entries
    "fit-weights": (36, 0),
    "fit-balanced": (36, 0),
    "fit-smote": (55, 19),
    "fit-under": (28, 0),
    "fit-oob": (28, 16),
    "boost": (34, 0),  # of two rounds
    "boost-resample": (34, 0),
    "predict": (24, 4),
    "predict-proba": (24, 16),
    "predict-proba-1": (0, 0),
    "predict-proba-1k": (24, 16),
    "apply": (24, 4 * LARGE.n_trees),
    "importance": (40, 0),
    "proximity": (24, 4 * LARGE.n_trees),
    "outliers": (24, 4 * LARGE.n_trees),
    "reload": (0, 0),
    "neighbors": (24, 80),
    "smote": (17, 15),  # only the rare rows go up
    "smote-borderline": (43, 33),
    "smote-clusters": (30, 75),  # with the rounds of k-means
    "adasyn": (43, 25),
}
# What is copied whatever the rows: keys, sizes, and the nodes of these few shallow trees.
SPARE_BYTES = 3000
MORE_BYTES_UP = {"fit-oblique": 8 << 16}  # the value of each code
MORE_BYTES_DOWN = {"fit-oob": 2304 * LARGE.n_trees}  # copies of each tree's totals


def costs_of(emulator, name, size):
    run = OPERATIONS[name](size)
    emulator.reset_counters()
    run()
    return emulator.costs()


def excess(costs, ceilings):
    return {what: costs[what] for what, most in ceilings.items() if costs[what] > most}


def rise(emulator, name, before, after):
    earlier, later = (costs_of(emulator, name, size) for size in (before, after))
    return {what: later[what] - earlier[what] for what in later}


@pytest.mark.parametrize("name", OPERATIONS)
def test_more_rows_and_trees_take_no_more_calls_and_copy_each_row_once(emulator, name):
    sizes = [replace(size, n_trees=2) if "boost" in name else size for size in (SMALL, LARGE)]
    small, large = (costs_of(emulator, name, size) for size in sizes)
    assert small["launches"] > 0
    # The rows decide the rounds of k-means, and into how many heights sparse columns fall.
    if name not in ("smote-clusters", "fit-sparse"):
        assert excess(large, {what: small[what] for what in CALLS}) == {}
    up, down = ROW_BYTES[name]
    for size, costs in zip(sizes, (small, large), strict=True):
        assert costs["bytes up"] <= up * size.n_rows + SPARE_BYTES + MORE_BYTES_UP.get(name, 0)
        assert costs["bytes down"] <= down * size.n_rows + SPARE_BYTES + MORE_BYTES_DOWN.get(
            name, 0
        )


@pytest.mark.parametrize("name", ["fit", "fit-regression"])
def test_a_depth_of_large_nodes_takes_one_wait_and_one_buffer(emulator, name):
    size = replace(SMALL, n_rows=5000)
    added = rise(emulator, name, size, replace(size, max_depth=2))
    assert added["launches"] > 0
    assert (added["waits"], added["allocations"], added["bytes down"], added["bytes up"]) == (
        1,
        1,
        16,
        0,
    )


def test_full_trees_on_ten_thousand_rows_take_few_launches_and_waits(emulator, monkeypatch):
    monkeypatch.setattr(growth, "MEDIUM_CELLS", MEDIUM_CELLS)
    forest = OPERATIONS["fit"](Size(10_000, 3, max_depth=None))()
    assert excess(emulator.costs(), {"launches": 70, "waits": 12}) == {}
    assert forest.get_n_leaves() > 3000


@pytest.mark.parametrize("name", ["boost", "boost-resample"])
def test_a_round_of_boosting_takes_the_same_calls_and_copies_no_rows(emulator, name):
    costs = [costs_of(emulator, name, replace(LARGE, n_trees=n)) for n in (2, 3, 4)]
    third, fourth = ({what: b[what] - a[what] for what in a} for a, b in pairwise(costs))
    assert [third[what] for what in CALLS] == [fourth[what] for what in CALLS]
    assert third["launches"] > 0
    assert excess(third, {"bytes up": 100, "bytes down": 400}) == {}


def test_rows_and_trees_stay_on_the_gpu_until_the_host_needs_them(emulator, monkeypatch):
    monkeypatch.setattr("gpuforest._fit.checksum.SAMPLED_CELLS", 40)  # these do go to the host
    size = replace(SMALL, max_depth=None)
    X, y = size.table()
    rows = emulator.upload(X)
    emulator.reset_counters()
    forest = size.forest().fit(rows, y)
    forest.predict_proba(rows)
    assert len(forest) < forest.get_n_leaves()
    assert emulator.bytes_uploaded + emulator.bytes_downloaded < rows.nbytes / 4
    assert emulator.bytes_downloaded < forest.trees_.nbytes / 10 < emulator.bytes_downloaded


@pytest.mark.parametrize("sampler", [SMOTE(**ON_GPU), RandomOverSampler(), RandomUnderSampler()])
def test_a_sampler_leaves_device_rows_on_the_device(emulator, sampler):
    X, y = imbalanced(300, 200)
    rows = emulator.upload(X)
    emulator.reset_counters()
    sampler.fit_resample(rows, y)
    assert emulator.n_synchronizations <= 2
    assert emulator.bytes_uploaded + emulator.bytes_downloaded < X.nbytes / 10
