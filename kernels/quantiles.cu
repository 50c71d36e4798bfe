// List the rows of the bags by leaf, and find quantiles of the targets in a query's leaves.
//
// Macros   PLACE_BITS, SHARE_BITS  as in protocol/quantiles.py, which also describes an entry
//
// A key holds, from the top down: a leaf of the batch, a row's place, and the row's draws.

#include "common.cuh"

constexpr int LEAF_SHIFT = PLACE_BITS + COUNT_BITS;

__device__ inline int place_of(i64 key) { return key >> COUNT_BITS & (1 << PLACE_BITS) - 1; }

// Make the key of each row in each tree of a batch.
//
// Threads  A thread per (row, tree).
// Reads    leaves        (n_rows, n_fit_trees), of which the batch begins at first_tree
//          bags          (n_trees, n_rows)
//          first_leaves  (n_trees + 1,) in the batch
// Writes   keys          (n_rows, n_trees). A row out of the bag is in the leaf after the last.
extern "C" __global__ void make_member_keys(const int* __restrict__ leaves,
                                            const int* __restrict__ places,
                                            const u8* __restrict__ bags,
                                            const i64* __restrict__ first_leaves,
                                            i64* __restrict__ keys, int n_rows, i64 n_fit_trees,
                                            int first_tree, int n_trees) {
    const u32 index = thread_in_grid(), row = index / n_trees, tree = index % n_trees;
    if (row >= n_rows) return;
    const int draws = bags[(i64)tree * n_rows + row];
    const i64 leaf = draws ? first_leaves[tree] + leaves[row * n_fit_trees + first_tree + tree]
                           : first_leaves[n_trees];
    keys[index] = leaf << LEAF_SHIFT | (i64)places[row] << COUNT_BITS | draws;
}

// Find where each leaf ends among the sorted keys.
//
// Threads  A thread per leaf.
// Writes   ends  (n_leaves,), counted from first_entry on
extern "C" __global__ void end_leaves(const i64* __restrict__ keys, i64* __restrict__ ends,
                                      int n_keys, int n_leaves, i64 first_entry) {
    const i64 leaf = thread_in_grid();
    if (leaf >= n_leaves) return;
    int low = 0, high = n_keys;
    while (low < high) {
        const int middle = (low + high) / 2;
        if (keys[middle] >> LEAF_SHIFT <= leaf) low = middle + 1;
        else high = middle;
    }
    ends[leaf] = first_entry + low;
}

// Threads  A thread per key of a drawn row.
// Reads    row_weights  by place; null if they are equal
// Writes   weights      (n_entries,) the rows' draws times their weights
extern "C" __global__ void weigh_members(const i64* __restrict__ keys,
                                         const i64* __restrict__ row_weights,
                                         u64* __restrict__ weights, int n_entries) {
    const i64 entry = thread_in_grid();
    if (entry >= n_entries) return;
    const i64 key = keys[entry], draws = key & (1 << COUNT_BITS) - 1;
    weights[entry] = row_weights ? draws * row_weights[place_of(key)] : draws;
}

// Threads  A thread per key of a drawn row.
// Reads    running  (n_entries,) the running total of the weights, which may wrap round
// Writes   entries  (n_entries,)
extern "C" __global__ void list_members(const i64* __restrict__ keys, const u64* __restrict__ running,
                                        const i64* __restrict__ ends, i64* __restrict__ entries,
                                        int n_entries, i64 first_entry) {
    const i64 entry = thread_in_grid();
    if (entry >= n_entries) return;
    const i64 key = keys[entry], leaf = key >> LEAF_SHIFT;
    const i64 start = leaf ? ends[leaf - 1] - first_entry : 0;
    const u64 before = start ? running[start - 1] : 0;
    const i64 so_far = running[entry] - before, total = running[ends[leaf] - first_entry - 1] - before;
    const double share = (double)so_far / (double)total;
    entries[entry] = (i64)place_of(key) << 32 | (i64)ceil(share * (1ll << SHARE_BITS));
}

struct Members {
    const i64* entries;
    const i64* starts;
    const i64* first_leaves;
    const double* targets;
};

// The entries of one leaf that a bisection has not ruled out, and where its latest step cut them.
struct Window {
    i64 first;
    int size;
    u32 share_before;  // of the entries before `first`
    int cut;
    u32 share_to_cut;
};

// A whole leaf, or nothing for -1.
__device__ inline Window open_window(const Members& members, int tree, int leaf) {
    if (leaf < 0) return {};
    const i64* start = members.starts + members.first_leaves[tree] + leaf;
    return {start[0], (int)(start[1] - start[0]), 0, 0, 0};
}

// Cut it after the entries whose places lie before `place`.
__device__ inline void cut_window(const Members& members, Window& window, int place) {
    window.cut = 0;
    window.share_to_cut = window.share_before;
    for (int high = window.size; window.cut < high;) {
        const int middle = (window.cut + high) / 2;
        const i64 entry = members.entries[window.first + middle];
        if (entry >> 32 < place) {
            window.cut = middle + 1;
            window.share_to_cut = (u32)entry;
        } else {
            high = middle;
        }
    }
}

// Find each quantile by bisection on the place, from the top bit down.
//
// Threads  A warp per (query, quantile). Its lanes stride over the trees.
// Reads    leaves     (n_queries, n_trees), with -1 for a tree that does not count
//          quantiles  (n_quantiles,), less their shortfall
// Writes   found      (n_queries, n_quantiles)
// Shared   n_trees windows for each warp, unless `spilled` has them. No other lane touches a lane's.
// Holds    A step searches only the windows, so that most leaves soon cost no load, and a huge leaf
//          costs its logarithm.
extern "C" __global__ void find_quantiles(Members members, const int* __restrict__ leaves,
                                          const double* __restrict__ quantiles, Window* spilled,
                                          double* __restrict__ found, int n_queries, int n_trees,
                                          int n_quantiles, int n_bits) {
    const int index = warp_in_grid(), query = index / n_quantiles;
    if (query >= n_queries) return;
    Window* windows = spilled ? spilled + (i64)index * n_trees
                              : (Window*)dynamic_shared + warp_in_block() * n_trees;

    u32 n_counted = 0;
    for (int tree = lane_index(); tree < n_trees; tree += WARP) {
        const Window window = open_window(members, tree, leaves[(i64)query * n_trees + tree]);
        n_counted += window.size > 0;
        windows[tree] = window;
    }
    const i64 total = (i64)warp_sum(n_counted) << SHARE_BITS;
    const i64 needed = max((i64)ceil(quantiles[index % n_quantiles] * (double)total), 1ll);

    int place = 0;
    bool is_above = true;  // the latest cut
    for (int bit = n_bits - 1; total && bit >= 0; bit--) {
        i64 share = 0;
        for (int tree = lane_index(); tree < n_trees; tree += WARP) {
            Window window = windows[tree];
            if (window.size) {
                if (is_above) {
                    window.first += window.cut;
                    window.size -= window.cut;
                    window.share_before = window.share_to_cut;
                } else {
                    window.size = window.cut;
                }
                cut_window(members, window, place + (1 << bit));
                windows[tree] = window;
            }
            share += window.share_to_cut;
        }
        is_above = warp_sum(share) < needed;
        place += is_above << bit;
    }
    if (lane_index() == 0)
        found[index] = total ? members.targets[place] : __longlong_as_double(0x7ff8000000000000ll);
}

// Add up the shares that lie before some places in each query's leaves.
//
// Threads  A warp per (query, limit). Its lanes stride over the trees.
// Reads    leaves  as above
//          limits  (n_queries, n_limits)
// Writes   sums    (n_queries, n_limits)
extern "C" __global__ void sum_shares(Members members, const int* __restrict__ leaves,
                                      const int* __restrict__ limits, i64* __restrict__ sums,
                                      int n_queries, int n_trees, int n_limits) {
    const int index = warp_in_grid(), query = index / n_limits;
    if (query >= n_queries) return;
    i64 share = 0;
    for (int tree = lane_index(); tree < n_trees; tree += WARP) {
        Window window = open_window(members, tree, leaves[(i64)query * n_trees + tree]);
        cut_window(members, window, limits[index]);
        share += window.share_to_cut;
    }
    share = warp_sum(share);
    if (lane_index() == 0) sums[index] = share;
}
