// List the distinct rows of each tree's bag, and queue its root.
//
// Threads  A warp owns a run of RUN_ROWS table rows in one tree, which has `n_runs` of them.
#include "grow/nodes.cuh"
#include "grow/weights.cuh"

// The row that is listed at a place: if SORTED, by `order`. Places past the end are no rows.
__device__ inline int row_at(const int* order, int place, int n_rows) {
    return SORTED && place < n_rows ? order[place] : place;
}

// Reads    counts  (n_trees, n_rows), or null for one of each
// Writes   sizes   (n_trees * n_runs + 1,) the distinct rows of each run. The last starts as zero,
//                  and becomes the most draws of any row if that is above `usual_draws`.
extern "C" __global__ void measure_runs(
    const u8* __restrict__ counts, const int* order, int* sizes, int n_rows, int n_runs, int n_trees, int usual_draws) {
    const int run = warp_in_grid();
    if (run >= n_runs * n_trees) return;
    const i64 tree = run / n_runs;
    u32 size = 0, most = 0;
#pragma unroll
    for (int step = 0; step < RUN_ROWS; step += WARP) {
        const int row = row_at(order, run % n_runs * RUN_ROWS + step + lane_index(), n_rows);
        const u32 draws = row >= n_rows ? 0 : counts ? counts[tree * n_rows + row] : 1;
        size += draws > 0, most = max(most, draws);
    }
    if (most > usual_draws) atomicMax(sizes + n_runs * n_trees, (int)most);
    size = warp_sum(size);
    if (lane_index() == 0) sizes[run] = size;
}

// Reads    batch.run_ends  the running total of `sizes`
// Writes   the first buffer of the row list
extern "C" __global__ void list_rows(Batch batch, const int* order) {
    const int run = warp_in_grid(), n_runs = batch.n_runs, tree = run / n_runs;
    if (tree >= batch.n_trees) return;
    int position = run ? batch.run_ends[run - 1] : 0;
    for (int step = 0; step < RUN_ROWS; step += WARP) {
        Row row = {(u32)row_at(order, run % n_runs * RUN_ROWS + step + lane_index(), batch.n_table_rows)};
        if (row.index < batch.n_table_rows) {
            row.weight = draws_of_row(batch, tree, row.index);
            if (batch.labels) row.target = batch.labels[row.index];
        }
        const u32 drawn = __ballot_sync(ALL_LANES, row.weight > 0);
        if (row.weight > 0) {
            if (is_weighted(batch)) row.weight = pack_weight(real_weight(batch, tree, row));
            rows_at(batch, 0, position).put(lanes_before(drawn), row);
        }
        position += __popc(drawn);
    }
}

// Threads  A warp per tree. No split owns a tree's first position, so the root's link goes there.
extern "C" __global__ void queue_roots(Batch batch, Queues next) {
    const int tree = warp_in_grid();
    if (tree >= batch.n_trees) return;
    const int start = tree_start(batch, tree), n_rows = tree_start(batch, tree + 1) - start;
    enqueue(batch, next, {start, n_rows, 0, tree, 0, root_key(batch.tree_keys[tree]), 2u * start, 0});
}
