// List each tree's out-of-bag rows, and draw the rows whose values they are given.
#include "random.cuh"

// Threads  A warp per run of `run_rows` rows in one tree, which has `n_runs` of them.
// Reads    counts  (n_trees, n_rows) draws
//          ends    (n_trees * n_runs + 1,) the running total of `sizes`; null in the first pass
// Writes   sizes   first pass: (n_trees * n_runs + 1,) each run's out-of-bag rows, from entry 1 on
//          rows    second pass: those rows, tree by tree and in rising order
//          starts  second pass: (n_trees + 1,) where each tree's begin, from entry 1 on
extern "C" __global__ void list_out_of_bag(
    const u8* __restrict__ counts, const int* __restrict__ ends, int* sizes, int* rows, int* starts,
    int n_rows, int run_rows, int n_runs, int n_trees) {
    const int run = warp_in_grid();
    if (run >= n_runs * n_trees) return;
    const i64 tree = run / n_runs, first_row = (i64)(run % n_runs) * run_rows;
    int position = ends ? ends[run] : 0;
    for (int step = 0; step < run_rows; step += WARP) {
        const i64 row = first_row + step + lane_index();
        const bool is_out = row < n_rows && counts[tree * n_rows + row] == 0;
        const u32 lanes = __ballot_sync(ALL_LANES, is_out);
        if (ends && is_out) rows[position + lanes_before(lanes)] = row;
        position += __popc(lanes);
    }
    if (lane_index() != 0) return;
    if (!ends) sizes[run + 1] = position;
    else if (run % n_runs == n_runs - 1) starts[tree + 1] = position;
}

// Threads  Grid (any, n_trees). A tree's threads stride over its rows.
// Reads    starts, rows  as above
//          keys          (n_trees,)
// Writes   permuted_rows  each tree's rows in a random order, or as many draws below `n_noise_rows`
extern "C" __global__ void permute_rows(
    const int* __restrict__ starts, const int* __restrict__ rows, const u64* __restrict__ keys,
    int* __restrict__ permuted_rows, int n_noise_rows) {
    const u32 start = starts[blockIdx.y], n_listed = starts[blockIdx.y + 1] - start;
    const u64 key = keys[blockIdx.y];
    for (u32 place = thread_in_grid(); place < n_listed; place += gridDim.x * blockDim.x)
        permuted_rows[start + place] = n_noise_rows ? below(hash64(key, place), n_noise_rows)
                                             : rows[start + draw_feature(key, place, n_listed)];
}
