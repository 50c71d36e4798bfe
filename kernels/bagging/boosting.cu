// What boosting does to the rows' weights between two trees. See docs/internals/specification.md.
//
// Reads    votes    (n_rows,) the class that the latest tree gives each row
//          labels   (n_rows,)
//          weights  (n_rows,) each at least 1, and below 2^50 together
#include "random.cuh"

// Threads  Any grid of whole warps, which stride over the rows.
// Updates  sums  (2,) zero before: `trunc(weight * scale)` of the right rows and of the wrong ones
extern "C" __global__ void weigh_votes(
    const int* __restrict__ votes, const u16* __restrict__ labels,
    const double* __restrict__ weights, double scale, u64* sums, int n_rows) {
    u64 right = 0, wrong = 0;
    for (i64 row = thread_in_grid(); row < n_rows; row += (i64)gridDim.x * blockDim.x) {
        const u64 weight = (u64)(weights[row] * scale);
        if (votes[row] == labels[row]) right += weight;
        else wrong += weight;
    }
    right = warp_sum(right);
    wrong = warp_sum(wrong);
    if (lane_index() == 0) {
        atomicAdd(sums, right);
        atomicAdd(sums + 1, wrong);
    }
}

// Threads  One per row.
// Updates  weights
extern "C" __global__ void reweigh_rows(
    const int* __restrict__ votes, const u16* __restrict__ labels, double* weights,
    double right_factor, double wrong_factor, int n_rows) {
    const i64 row = thread_in_grid();
    if (row >= n_rows) return;
    weights[row] = fmax(weights[row] * (votes[row] == labels[row] ? right_factor : wrong_factor), 1.0);
}

// Threads  One per draw, and there are as many draws as rows.
// Reads    ends   (n_rows,) the running total of the weights' whole parts
// Updates  draws  (n_rows,) zero before
extern "C" __global__ void draw_by_weight(const i64* __restrict__ ends, u64 key, u32* draws, int n_rows) {
    const i64 draw = thread_in_grid();
    if (draw >= n_rows) return;
    const i64 point = hash64(key, draw) % (u64)ends[n_rows - 1];
    int low = 0, high = n_rows - 1;
    while (low < high) {
        const int middle = low + (high - low) / 2;
        if (ends[middle] > point) high = middle;
        else low = middle + 1;
    }
    atomicAdd(draws + low, 1u);
}

// A heavy row may be drawn far more often than a bag can count, so its draws become its weight.
//
// Threads  One per row.
// Writes   counts, draw_weights  (n_rows,)
extern "C" __global__ void weigh_draws(
    const u32* __restrict__ draws, u8* __restrict__ counts, double* __restrict__ draw_weights,
    int n_rows) {
    const i64 row = thread_in_grid();
    if (row >= n_rows) return;
    counts[row] = draws[row] > 0;
    draw_weights[row] = max(draws[row], 1u);
}
