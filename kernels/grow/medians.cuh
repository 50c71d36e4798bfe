// Absolute error: a node's weighted median, and its rows' deviation from that.
//
// Holds    A node's rows are in order of target, since the lists start so and partitions are stable.
#include "grow/scales.cuh"

// What the chunks of a large node tell each other.
struct Centre {
    u64 weight;
    u64 median;     // a TargetKey
    u64 deviation;  // see `sum_deviations`
};

#if CRITERION == ABSOLUTE_ERROR

// `amount(i)` added up for i below n.
template <class Amount>
__device__ inline u64 sum_amounts(int n, Amount amount) {
    u64 sum = 0;
    for (int i = lane_index(); i < n; i += WARP) sum += amount(i);
    return warp_sum(sum);
}

// The first i at which that sum reaches `needed`, as it must. `needed` loses the amounts before i.
template <class Amount>
__device__ inline int first_reaching(int n, Amount amount, u64& needed) {
    for (int first = 0;; first += WARP) {
        const int i = first + lane_index();
        const u64 mine = i < n ? amount(i) : 0, through = warp_running_sum(mine);
        if (const u32 reached = __ballot_sync(ALL_LANES, through >= needed)) {
            needed -= __shfl_sync(ALL_LANES, through - mine, __ffs(reached) - 1);
            return first + __ffs(reached) - 1;
        }
        needed -= __shfl_sync(ALL_LANES, through, WARP - 1);
    }
}

template <class List>
__device__ inline u64 weigh_rows(List rows, int n_rows, const Scale& scale) {
    return sum_amounts(n_rows, [&](int i) { return scale.weight(rows[i]); });
}

// The target of the row at which the weight reaches `needed`.
template <class List>
__device__ inline TargetKey target_at(const Batch& batch, List rows, int n_rows, const Scale& scale, u64 needed) {
    return target_key(batch, rows[first_reaching(n_rows, [&](int i) { return scale.weight(rows[i]); }, needed)]);
}

// Deviations are counted in 2 to this power, the finest at which a node of this weight can add them up.
__device__ inline int deviation_exponent(const Scale& scale, u64 weight) {
    return range_exponent(scale.extremes) - (LEAF_SUM_BITS - exponent_of(weight));
}

template <class List>
__device__ inline u64 sum_deviations(const Batch& batch, List rows, int n_rows, const Scale& scale, Centre centre) {
    const double factor = power_of_two(-deviation_exponent(scale, centre.weight));
    return sum_amounts(n_rows, [&](int i) {
        const Row row = rows[i];
        return scale.weight(row) * (u64)(fabs(__ldg(batch.targets + row.index) - from_ordered_bits(centre.median)) * factor);
    });
}

__device__ inline void set_centre(Scale& scale, Centre centre) {
    scale.median = centre.median;
    scale.deviation = centre.deviation * power_of_two(deviation_exponent(scale, centre.weight));
}

// All of that, for a node that one warp holds.
template <class List>
__device__ inline void find_centre(const Batch& batch, List rows, int n_rows, Scale& scale) {
    Centre centre = {weigh_rows(rows, n_rows, scale)};
    centre.median = target_at(batch, rows, n_rows, scale, (centre.weight + 1) / 2);
    centre.deviation = sum_deviations(batch, rows, n_rows, scale, centre);
    set_centre(scale, centre);
}

#else

__device__ inline void set_centre(Scale&, Centre) {}

template <class List>
__device__ inline void find_centre(const Batch&, List, int, Scale&) {}

#endif
