// What each leaf predicts. Leaves hold from one row to millions, so the passes over rows give a
// thread to each position, and a warp adds up its share of each leaf before any atomic.
//
// Weights are whole numbers below 2^53, which float64 atomics add exactly in any order.
#include "numbering.cuh"
#include "targets.cuh"

struct Leaves {
    const int* marked;
    const int* starts;  // (n_leaves + 1,)
    const u8* buffers;
    SharedRange* ranges;  // starts as zeros
    double* weights;      // starts as zeros
    int n_leaves;
};

// A thread's row, and the lanes of its warp that hold the same leaf.
struct Member {
    int leaf;
    Row row;
    int n_followers;  // later lanes in the leaf
    bool leads;       // no earlier lane is in the leaf

    // A lane past the end repeats the last row, with no weight.
    __device__ Member(const Batch& batch, const Leaves& leaves) {
        const int position = min(thread_in_grid(), batch.n_positions - 1), lane = lane_index();
        leaf = leaf_at(batch, leaves.marked, position);
        row = batch.rows[leaves.buffers[leaf] * batch.n_positions + position];
        if (thread_in_grid() != position) row.weight = 0;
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
    __device__ T sum(T value) const {
        return reduce(value, [](T a, T b) { return a + b; });
    }
};

__device__ inline bool warp_has_rows(const Batch& batch) {
    return thread_in_grid() - lane_index() < batch.n_positions;
}

// Writes   leaves.ranges, leaves.weights
extern "C" __global__ void measure_leaves(Batch batch, Leaves leaves) {
    if (!warp_has_rows(batch)) return;
    const Member member(batch, leaves);
    const TargetKey key = target_key(batch, member.row);
    const TargetRange range = {member.reduce(key, [](TargetKey a, TargetKey b) { return min(a, b); }),
                               member.reduce(key, [](TargetKey a, TargetKey b) { return max(a, b); })};
    const u32 weight = member.sum((u32)member.row.weight);
    if (!member.leads) return;
    widen(leaves.ranges[member.leaf], range);
    atomicAdd(leaves.weights + member.leaf, (double)weight);
}

// Threads  One per leaf.
extern "C" __global__ void describe_leaves(Leaves leaves, int* n_rows, int* is_mixed) {
    const i64 leaf = thread_in_grid();
    if (leaf >= leaves.n_leaves) return;
    n_rows[leaf] = leaves.starts[leaf + 1] - leaves.starts[leaf];
    if (is_mixed) is_mixed[leaf] = !range_of(leaves.ranges[leaf]).is_pure();
}
