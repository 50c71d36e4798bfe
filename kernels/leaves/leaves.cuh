// What each leaf predicts. Leaves hold from one row to millions, so the passes over rows give a
// thread to each position, and a warp adds up its share of each leaf before any atomic.
#include "leaves/numbering.cuh"
#include "grow/targets.cuh"

struct Leaves {
    const int* marked;
    const int* first_leaves;  // (n_trees + 1,)
    const int* starts;        // (n_leaves + 1,)
    const u8* buffers;
    Extremes* extremes;  // starts as zeros; `heaviest` is the upper half of a real weight's bits
    u64* weights;        // starts as zeros; in the leaf's units
    int n_leaves;
};

__device__ inline int rows_of(const Leaves& leaves, int leaf) {
    return leaves.starts[leaf + 1] - leaves.starts[leaf];
}

// A leaf's weights are summed in units of 2 to this power.
__device__ inline int unit_exponent(const Batch& batch, const Leaves& leaves, int leaf) {
    const int heaviest = is_weighted(batch)
        ? exponent_of(__longlong_as_double((i64)leaves.extremes[leaf].heaviest << 32)) : COUNT_BITS;
    return heaviest - (LEAF_SUM_BITS - (32 - __clz(rows_of(leaves, leaf))));
}

constexpr u32 NO_LABEL = ~0u;

// A thread's row, and the lanes of its warp that hold the same leaf.
struct Member {
    int leaf;
    Row row;
    double weight;
    int n_followers;  // later lanes in the leaf
    bool leads;       // no earlier lane is in the leaf

    // A lane past the end repeats the last row, with no weight.
    __device__ Member(const Batch& batch, const Leaves& leaves) {
        const int position = min(thread_in_grid(), batch.n_positions - 1), lane = lane_index();
        leaf = leaf_at(batch, leaves.marked, position);
        row = rows_at(batch, leaves.buffers[leaf], position)[0];
        weight = is_weighted(batch) ? real_weight(batch, tree_of(batch, leaves.first_leaves, leaf), row) : row.weight;
        if (thread_in_grid() != position) weight = 0;
        const u32 starts = batch.marks[position / 32].starts, later = starts >> lane >> 1;
        n_followers = later ? __ffs(later) - 1 : WARP - 1 - lane;
        leads = lane == 0 || (starts >> lane & 1);
    }

    // The leading lane gets the result for its leaf.
    template <class T, class Combine>
    __device__ T reduce(T value, Combine combine) const {
        for (int step = 1; step < WARP; step *= 2) {
            const T later = __shfl_down_sync(ALL_LANES, value, step);
            if (step <= n_followers) value = combine(value, later);
        }
        return value;
    }

    template <class T>
    __device__ T greatest(T value) const {
        return reduce(value, [](T a, T b) { return max(a, b); });
    }

    __device__ void add_to(u64* total, u64 value) const {
        value = reduce(value, [](u64 a, u64 b) { return a + b; });
        if (leads && value) atomicAdd(total, value);
    }

    // The same for `totals[own]`, unless the row has NO_LABEL.
    __device__ void add_to_class(u64* totals, u32 own, u64 value) const {
        for (u32 label; (label = warp_min(own)) != NO_LABEL;) {
            add_to(totals + label, own == label ? value : 0);
            if (own == label) own = NO_LABEL;
        }
    }

    // Add the row's weight to its leaf's, and return it in the leaf's units.
    __device__ double add_weight(const Batch& batch, const Leaves& leaves) const {
        const double units = weight * power_of_two(-unit_exponent(batch, leaves, leaf));
        add_to(leaves.weights + leaf, (u64)units);
        return units;
    }
};

__device__ inline bool warp_has_rows(const Batch& batch) {
    return thread_in_grid() - lane_index() < batch.n_positions;
}

// Writes   leaves.extremes
extern "C" __global__ void measure_leaves(Batch batch, Leaves leaves) {
    if (!warp_has_rows(batch)) return;
    const Member member(batch, leaves);
    const TargetKey key = batch.n_outputs > 1 ? 0 : target_key(batch, member.row);
    Extremes part = {member.greatest(~key), member.greatest(key)};
    if (is_weighted(batch)) part.heaviest = member.greatest((u32)(__double_as_longlong(member.weight) >> 32));
    if (member.leads) widen_atomically(leaves.extremes[member.leaf], part);
}

// Threads  One per leaf, once the weights have been added up.
extern "C" __global__ void weigh_leaves(Batch batch, Leaves leaves, int* n_rows, double* weights) {
    const i64 leaf = thread_in_grid();
    if (leaf >= leaves.n_leaves) return;
    n_rows[leaf] = rows_of(leaves, leaf);
    weights[leaf] = leaves.weights[leaf] * power_of_two(unit_exponent(batch, leaves, leaf));
}
