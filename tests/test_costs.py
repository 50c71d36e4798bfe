"""What each operation asks of a GPU: its calls grow with depth or rounds, and with nothing else."""

from dataclasses import replace

import pytest

from gpuforest.sampling import SMOTE, RandomOverSampler, RandomUnderSampler
from tests.emulator.operations import ON_GPU, OPERATIONS, Size, imbalanced

pytestmark = pytest.mark.filterwarnings("ignore:.*out.of.bag:UserWarning")

# A row has 24 bytes, and the roots are large nodes.
SMALL, LARGE = Size(600, 2, max_depth=2, n_columns=6), Size(1800, 12, max_depth=2, n_columns=6)
CALLS = ("launches", "routines", "memsets", "allocations", "queries", "uploads", "waits")

# The most of each of CALLS at either size, and the bytes that go up and down for each row.
CEILINGS = {
    "fit":              ((45, 10, 10, 69, 3, 4, 8), 26, 0),
    "fit-multiclass":   ((45, 10, 10, 69, 3, 4, 8), 26, 0),
    "fit-regression":   ((45, 8, 10, 67, 3, 4, 7), 32, 0),
    "fit-extra":        ((40, 10, 9, 68, 3, 3, 8), 26, 0),
    "fit-oblique":      ((35, 5, 11, 57, 2, 7, 10), 34, 24),  # a short table is its own sample
    "fit-categories":   ((47, 10, 12, 77, 3, 9, 10), 26, 0),
    "fit-sparse":       ((59, 12, 12, 92, 4, 12, 13), 37, 15),  # the host codes the entries
    "fit-weights":      ((45, 10, 10, 71, 3, 6, 8), 36, 0),
    "fit-balanced":     ((46, 10, 11, 73, 3, 7, 9), 36, 0),
    "fit-smote":        ((62, 13, 14, 100, 5, 16, 15), 55, 19),
    "fit-under":        ((48, 10, 12, 75, 3, 7, 10), 28, 0),
    "fit-oob":          ((50, 10, 17, 83, 5, 8, 13), 28, 16),
    "boost":            ((83, 28, 20, 141, 1, 9, 33), 34, 0),  # of two rounds
    "boost-resample":   ((91, 34, 23, 160, 1, 9, 33), 34, 0),
    "predict":          ((3, 0, 1, 4, 0, 1, 1), 24, 4),
    "predict-proba":    ((2, 0, 1, 3, 0, 1, 1), 24, 16),
    "predict-proba-1":  ((2, 0, 1, 3, 0, 1, 1), 0, 0),
    "predict-proba-1k": ((2, 0, 1, 3, 0, 1, 1), 24, 16),
    "apply":            ((1, 0, 1, 2, 0, 1, 1), 24, 4 * LARGE.n_trees),
    "importance":       ((5, 1, 5, 13, 1, 5, 1), 40, 0),
    "proximity":        ((1, 0, 1, 2, 0, 1, 1), 24, 4 * LARGE.n_trees),
    "outliers":         ((1, 0, 1, 2, 0, 1, 1), 24, 4 * LARGE.n_trees),
    "reload":           ((4, 0, 1, 15, 1, 11, 16), 0, 0),
    "neighbors":        ((7, 0, 1, 12, 2, 2, 3), 24, 80),
    "smote":            ((8, 1, 1, 17, 1, 5, 2), 17, 15),  # only the rare rows go up
    "smote-borderline": ((16, 2, 2, 33, 2, 9, 4), 43, 33),
    "smote-clusters":   ((120, 2, 1, 227, 17, 54, 35), 30, 75),  # with the rounds of k-means
    "adasyn":           ((16, 2, 2, 33, 2, 9, 4), 43, 25),
}  # fmt: skip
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


@pytest.mark.parametrize("size", [SMALL, LARGE], ids=["small", "large"])
@pytest.mark.parametrize("name", OPERATIONS)
def test_more_rows_and_trees_stay_under_the_same_ceiling(emulator, name, size):
    calls, row_bytes_up, row_bytes_down = CEILINGS[name]
    ceilings = dict(zip(CALLS, calls, strict=True)) | {
        "bytes up": row_bytes_up * size.n_rows + SPARE_BYTES + MORE_BYTES_UP.get(name, 0),
        "bytes down": row_bytes_down * size.n_rows + SPARE_BYTES + MORE_BYTES_DOWN.get(name, 0),
    }
    costs = costs_of(emulator, name, replace(size, n_trees=2) if "boost" in name else size)
    assert costs["launches"] > 0
    assert excess(costs, ceilings) == {}


@pytest.mark.parametrize("name", ["fit", "fit-regression"])
def test_a_level_takes_one_wait_and_at_most_one_buffer(emulator, name):
    size = replace(SMALL, n_rows=2500)  # which needs both zooms
    added = rise(emulator, name, size, replace(size, max_depth=3))
    assert (added["waits"], added["bytes down"]) == (1, 16)
    ceilings = dict(zip(CALLS, (12, 0, 1, 1, 0, 0, 1), strict=True)) | {"bytes up": 0}
    assert excess(added, ceilings) == {}


def test_full_trees_take_far_fewer_launches_and_waits_than_nodes(emulator):
    forest = OPERATIONS["fit"](replace(LARGE, n_trees=3, max_depth=None))()
    assert emulator.launches["grow_small_subtrees"] == 1
    assert excess(emulator.costs(), {"launches": 150, "waits": 25}) == {}
    assert forest.get_n_leaves() > 900


@pytest.mark.parametrize("name", ["boost", "boost-resample"])
def test_a_round_of_boosting_takes_the_same_calls_and_copies_no_rows(emulator, name):
    size = replace(LARGE, n_trees=2)
    added = rise(emulator, name, size, replace(size, n_trees=3))
    ceilings = dict(zip(CALLS, (38, 7, 11, 60, 0, 3, 9), strict=True))
    assert added["launches"] > 0
    assert excess(added, ceilings | {"bytes up": 100, "bytes down": 400}) == {}


def test_rows_and_trees_stay_on_the_gpu_until_the_host_needs_them(emulator, monkeypatch):
    monkeypatch.setattr("gpuforest._trees.checksum.SAMPLED_CELLS", 40)  # these do go to the host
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
