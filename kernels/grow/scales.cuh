// The whole numbers that a node's search uses for its rows' targets and weights.
#include "grow/channels.cuh"

__device__ inline Extremes across_warp(Extremes mine) {
    return {warp_max(mine.inverted_low), warp_max(mine.high), WEIGHTED ? warp_max(mine.heaviest) : 0};
}

__device__ inline Extremes measure_span(const Batch& batch, const Span& span) {
    constexpr int STEPS = 4;
    constexpr bool MAY_STOP = !REGRESSION && !WEIGHTED;
    Extremes extremes = {};
    for (int first = 0; first < span.n_rows; first += STEPS * WARP) {
#pragma unroll
        for (int step = 0; step < STEPS; ++step) {
            const Row row = span.rows[min(first + step * WARP + lane_index(), span.n_rows - 1)];
#if SEVERAL
            widen(extremes, reach_key(batch, row.index, span.first_row), row.weight);
#else
            widen(extremes, target_key(batch, row), row.weight);
#endif
        }
        if (MAY_STOP) {
            extremes = across_warp(extremes);
            if (extremes.high - low_of(extremes) == batch.n_classes - 1) break;  // it cannot widen
        }
    }
    return MAY_STOP ? extremes : across_warp(extremes);
}

struct Scale {
    Extremes extremes;
    int unit_exponent;  // of the weights
#if CRITERION == ABSOLUTE_ERROR
    TargetKey median;  // these two are set by medians.cuh
    double deviation;
#endif

    __device__ Scale(const Node& node, Extremes extremes) : extremes(extremes), unit_exponent(0) {
        const int bits = REGRESSION ? min(WEIGHT_BITS, PRODUCT_BITS - (32 - __clz(node.n_rows))) : WEIGHT_BITS;
        if (WEIGHTED) unit_exponent = (int)(extremes.heaviest >> FRACTION_BITS) + 1 - bits;
    }

    __device__ u32 weight(Row row) const { return WEIGHTED ? unpack_weight(row.weight, unit_exponent) : row.weight; }

    __device__ u32 target(TargetKey key) const {
#if CRITERION == ABSOLUTE_ERROR
        return (key >= median) + (key > median);
#elif CRITERION == POISSON
        return max((u32)rescaled(extremes, key, TARGET_BITS), (u32)(key > low_of(extremes)));  // only zeros add to zero
#elif REGRESSION
        return (u32)rescaled(extremes, key, TARGET_BITS);
#else
        return key;
#endif
    }

    // What each side of a valid cut weighs at least.
    __device__ double least_weight(const Batch& batch, const Node& node) const {
        return batch.min_leaf_weights ? ceil(batch.min_leaf_weights[node.tree] * power_of_two(-unit_exponent)) : 0;
    }
};

// Give the span's rows the targets that the node's search will use.
__device__ inline void rescale_targets(const Batch& batch, const Span& span, const Scale& scale) {
#if SEVERAL
    for (int group = 0; group * CHANNEL_GROUP < batch.n_channels; ++group) {
        const ChannelGroup channels(batch, scale.extremes, span.first_row, group);
        u64* targets = span.channel_targets + group * batch.n_positions;
#pragma unroll 2
        for (int i = lane_index(); i < span.n_rows; i += WARP) targets[i] = channels.targets(batch, span.rows.indices[i]);
    }
    __syncwarp();
#elif REGRESSION
    constexpr int STEPS = 4;
    __syncwarp();  // every lane has measured the rows
    for (int first = lane_index(); first < span.n_rows; first += STEPS * WARP) {
        Row rows[STEPS];
#pragma unroll
        for (int step = 0; step < STEPS; ++step)
            rows[step] = span.rows[first + step * WARP < span.n_rows ? first + step * WARP : first];
#pragma unroll
        for (Row& row : rows) row.target = scale.target(target_key(batch, row));
#pragma unroll
        for (int step = 0; step < STEPS; ++step)
            if (first + step * WARP < span.n_rows) span.rows.put_load(first + step * WARP, rows[step]);
    }
    __syncwarp();
#endif
}
