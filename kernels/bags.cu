// Draw each tree's bag, list its distinct rows, and queue its root.
//
// `counts` is (n_trees, n_runs * BAG_RUN) bytes: how often the bag drew each row. A byte is
// enough, since a bootstrap draws a row 256 times with a chance below 1e-500. Without bootstrap
// it is null. A warp owns one run of BAG_RUN rows.
#include "nodes.cuh"

// Threads  Grid (n_rows / block, n_trees), a thread per draw.
// Writes   counts, which start at zero
extern "C" __global__ void draw_bags(const u64* tree_keys, u32* counts, int n_rows, int n_runs) {
    const i64 draw = thread_in_grid();
    if (draw >= n_rows) return;
    const u32 row = below(hash64(tree_keys[blockIdx.y], draw), n_rows);
    atomicAdd(counts + (i64)blockIdx.y * n_runs * (BAG_RUN / 4) + row / 4, 1u << row % 4 * 8);
}

__device__ inline u32 weight_of(const u8* counts, int run, int offset, int row, int n_rows) {
    return counts ? counts[(i64)run * BAG_RUN + offset] : row < n_rows;
}

// Writes   sizes  (n_trees * n_runs,) the distinct rows of each run
extern "C" __global__ void measure_bags(
    const u8* __restrict__ counts, int* sizes, int n_rows, int n_runs, int n_trees) {
    const int run = warp_in_grid();
    if (run >= n_runs * n_trees) return;
    const int first_row = run % n_runs * BAG_RUN;
    u32 size = 0;
#pragma unroll
    for (int step = 0; step < BAG_RUN; step += WARP) {
        const int offset = step + lane_index();
        size += weight_of(counts, run, offset, first_row + offset, n_rows) > 0;
    }
    size = warp_sum(size);
    if (lane_index() == 0) sizes[run] = size;
}

// Reads    ends    the running total of `sizes`
//          labels  (n_rows,), null for regression
// Writes   rows    each bag, in table order
extern "C" __global__ void list_bags(
    const u8* __restrict__ counts, const int* ends, const u16* __restrict__ labels,
    Row* __restrict__ rows, int n_rows, int n_runs, int n_trees) {
    const int run = warp_in_grid();
    if (run >= n_runs * n_trees) return;
    const int first_row = run % n_runs * BAG_RUN;
    int position = run ? ends[run - 1] : 0;
#pragma unroll 4
    for (int step = 0; step < BAG_RUN; step += WARP) {
        const int offset = step + lane_index(), row = first_row + offset;
        const u16 weight = weight_of(counts, run, offset, row, n_rows);
        const u32 drawn = __ballot_sync(ALL_LANES, weight > 0);
        if (weight > 0)
            rows[position + lanes_before(drawn)] = {(u32)row, weight, labels ? labels[row] : (u16)0};
        position += __popc(drawn);
    }
}

// Threads  A warp per tree. No split owns a tree's first position, so the root's link goes there.
extern "C" __global__ void queue_roots(
    Batch batch, Queues next, const u64* tree_keys, const int* tree_starts, int n_trees) {
    const int tree = warp_in_grid();
    if (tree >= n_trees) return;
    const int start = tree_starts[tree], n_rows = tree_starts[tree + 1] - start;
    enqueue(batch, next, {start, n_rows, 0, 0, root_key(tree_keys[tree]), 2u * start, 0, 0});
}
