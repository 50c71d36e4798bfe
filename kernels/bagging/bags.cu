// Draw each tree's bag: how often it holds each unit, a row or a group.
// See docs/internals/specification.md.
//
// A count is a byte. At 4 draws per unit, one comes up 256 times with a chance below 1e-350.
#include "random.cuh"

// Below DROP_STEPS. The hash's lowest byte comes first, since older files' bags depend on it alone.
__device__ inline u32 ticket_of(u32 hash) {
    return hash % 256 * (DROP_STEPS / 256) + hash / 256 % (DROP_STEPS / 256);
}

// `draws * rate / 2^32`, rounded up or down at random so that the mean is exact.
__device__ inline u8 scale_draws(u32 draws, u64 rate, u64 key, i64 number) {
    return (draws * rate + (hash64(key, number) >> 32)) >> 32;
}

// Threads  Grid (any, n_trees). A tree's threads stride over its draws. Blocks start in order, so
//          the few trees in progress stay in the cache.
// Reads    drops   (n_units,) in how many of DROP_STEPS cases any draw but the first is discarded;
//                  may be null
// Updates  counts  (n_trees, n_units) bytes, zero before, padded to a whole word
extern "C" __global__ void draw_bags(
    const u64* __restrict__ tree_keys, const u16* __restrict__ drops, u32* counts,
    int n_units, i64 n_draws, int replace) {
    const u64 key = tree_keys[blockIdx.y];
    for (i64 draw = thread_in_grid(); draw < n_draws; draw += (i64)gridDim.x * blockDim.x) {
        const u64 hash = hash64(key, draw);
        const u32 unit = replace ? below(hash, n_units) : draw_feature((u32)key, draw, n_units);
        if (drops && draw > 0 && ticket_of((u32)hash) < drops[unit]) continue;
        const u64 cell = (u64)blockIdx.y * n_units + unit;
        atomicAdd(counts + cell / 4, 1u << cell % 4 * 8);
    }
}

// Threads  Grid (any, n_trees). A tree's threads stride over the rows.
// Reads    group_counts  (n_trees, n_groups)
//          groups        (n_rows,)
//          row_drops     (n_rows,) the share of its group's draws, in DROP_STEPS, that a row loses;
//                        may be null. The rounding takes the hashes that follow the draws'.
// Writes   counts        (n_trees, n_rows)
extern "C" __global__ void spread_groups(
    const u64* __restrict__ tree_keys, const u8* __restrict__ group_counts,
    const int* __restrict__ groups, const u16* __restrict__ row_drops, u8* __restrict__ counts,
    int n_groups, int n_rows, i64 n_draws) {
    const i64 tree = blockIdx.y;
    for (i64 row = thread_in_grid(); row < n_rows; row += (i64)gridDim.x * blockDim.x) {
        u8 draws = group_counts[tree * n_groups + groups[row]];
        if (row_drops) {
            const u64 rate = (DROP_STEPS - row_drops[row]) * ((1ull << 32) / DROP_STEPS);
            draws = scale_draws(draws, rate, tree_keys[tree], n_draws + row);
        }
        counts[tree * n_rows + row] = draws;
    }
}

// Threads  Grid (any, n_trees). A tree's threads stride over the rows.
// Reads    counts   (n_trees, n_rows), or null for one of each
//          labels   (n_rows,)
//          rates    (n_trees, n_classes) at most 2^32
// Writes   thinned  (n_trees, n_rows)
extern "C" __global__ void thin_bags(
    const u64* __restrict__ keys, const u8* __restrict__ counts, const u16* __restrict__ labels,
    const u64* __restrict__ rates, u8* __restrict__ thinned, int n_rows, int n_classes) {
    const i64 tree = blockIdx.y;
    for (i64 row = thread_in_grid(); row < n_rows; row += (i64)gridDim.x * blockDim.x) {
        const u32 draws = counts ? counts[tree * n_rows + row] : 1;
        thinned[tree * n_rows + row] = scale_draws(draws, rates[tree * n_classes + labels[row]], keys[tree], row);
    }
}

// Follow each bag's real rows with the pool's. One is drawn only if both its parents are.
//
// Threads  Grid (any, n_trees). A tree's threads stride over all rows.
// Reads    counts    (n_trees, n_rows)
//          labels    (n_rows + n_pool,)
//          parents   (2, n_pool) real rows
//          rates     (n_trees, n_classes) below 2^37
// Writes   extended  (n_trees, n_rows + n_pool)
extern "C" __global__ void extend_bags(
    const u64* __restrict__ keys, const u8* __restrict__ counts, const u16* __restrict__ labels,
    const int* __restrict__ parents, const u64* __restrict__ rates, u8* __restrict__ extended,
    int n_rows, int n_pool, int n_classes) {
    const i64 tree = blockIdx.y, n_all = (i64)n_rows + n_pool;
    const u8* bag = counts + tree * n_rows;
    for (i64 row = thread_in_grid(); row < n_all; row += (i64)gridDim.x * blockDim.x) {
        u8 draws = 0;
        if (row < n_rows) draws = bag[row];
        else if (bag[parents[row - n_rows]] && bag[parents[row - n_rows + n_pool]])
            draws = scale_draws(1, rates[tree * n_classes + labels[row]], keys[tree], row);
        extended[tree * n_all + row] = draws;
    }
}
