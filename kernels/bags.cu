// Draw each tree's bag: how often it holds each unit, a row or a group. See docs/plans.md.
//
// A count is a byte. At 4 draws per unit, one comes up 256 times with a chance below 1e-350.
#include "random.cuh"

// Threads  Grid (any, n_trees). A tree's threads stride over its draws. Blocks start in order, so
//          the few trees in progress stay in the cache.
// Reads    drops   (n_units,) in how many of DROP_STEPS cases a draw is discarded; may be null
// Updates  counts  (n_trees, n_units) bytes, zero before, padded to a whole word
extern "C" __global__ void draw_bags(
    const u64* __restrict__ tree_keys, const u8* __restrict__ drops, u32* counts,
    int n_units, i64 n_draws, int replace) {
    const u64 key = tree_keys[blockIdx.y];
    for (i64 draw = thread_in_grid(); draw < n_draws; draw += (i64)gridDim.x * blockDim.x) {
        const u64 hash = hash64(key, draw);
        const u32 unit = replace ? below(hash, n_units) : draw_feature((u32)key, draw, n_units);
        if (drops && draw > 0 && hash % DROP_STEPS < drops[unit]) continue;
        const u64 cell = (u64)blockIdx.y * n_units + unit;
        atomicAdd(counts + cell / 4, 1u << cell % 4 * 8);
    }
}

// Threads  Grid (any, n_trees). A tree's threads stride over the rows.
// Reads    group_counts  (n_trees, n_groups)
//          groups        (n_rows,)
// Writes   counts        (n_trees, n_rows)
extern "C" __global__ void spread_groups(
    const u8* __restrict__ group_counts, const int* __restrict__ groups, u8* __restrict__ counts,
    int n_groups, int n_rows) {
    const i64 tree = blockIdx.y;
    for (i64 row = thread_in_grid(); row < n_rows; row += (i64)gridDim.x * blockDim.x)
        counts[tree * n_rows + row] = group_counts[tree * n_groups + groups[row]];
}
