// Pack trees for walking, with thresholds rounded down to the rows' type.

#include "predict/leaf_values.cuh"
#include "predict/walk.cuh"

// A threshold as an exact sum, and the greatest double that is not above it.
struct ExactThreshold {
    double nearest;
    double error;
    double below;
};

__device__ inline ExactThreshold add_exactly(double threshold, double rest) {
    // Knuth's two-sum. The error of inf is NaN.
    double nearest = threshold + rest;
    double rest_part = nearest - threshold;
    double error = (threshold - (nearest - rest_part)) + (rest - rest_part);
    if (!(error < 0)) return {nearest, error, nearest};
    i64 bits_below = __double_as_longlong(nearest) + (nearest < 0 ? 1 : -1);
    return {nearest, error, __longlong_as_double(bits_below)};
}

// The key of the greatest value that is not above a threshold.
struct Limit {
    Word key;
    bool all_right;  // there is no such value; the key is then the greatest of all
};

__device__ inline Limit round_down(ExactThreshold threshold, double) {
    return {key_of(threshold.below), false};
}

// A cast to float would flush denormals, so this works on ordinals.
__device__ inline Limit round_down(ExactThreshold threshold, float) {
    constexpr i64 EXPONENT_GAP = (i64)(1023 - 127) << 52;
    double below = threshold.below;
    i64 place = -0x1p-126 < below && below < 0x1p-126
                    ? (i64)floor(below * 0x1p149)
                    : (ordinal(below) + (below < 0 ? EXPONENT_GAP : -EXPONENT_GAP)) >> (52 - 23);
    return {TOP_BIT + (Word)max(-(i64)FLOAT_INFINITY, min(place, (i64)FLOAT_INFINITY)), false};
}

template <class Integer>
__device__ inline Limit round_down(ExactThreshold threshold, Integer) {
    constexpr double LEAST = (Integer)-1 > 0 ? 0 : -0x1p63;
    double whole = floor(threshold.below);
    if (whole < LEAST || whole >= LEAST + 0x1p64) return {~(Word)0, whole < LEAST};
    // Only from 2**53 on can whole numbers lie between two doubles.
    double beyond = fabs(whole) < 0x1p53 ? 0 : (threshold.nearest - whole) + floor(threshold.error);
    return {key_of((Integer)whole) + (Word)beyond, false};
}

// Lay out each tree breadth first, so that the nodes which most rows visit share cache lines.
//
// Threads  A block per tree. Its threads stride over the slots of one depth at a time.
// Reads    the arrays of `Trees`; leaf_class is null for regression, where leaf j votes ~j
// Writes   trees.nodes, all but each tree's slot 0; with `hard_votes`, every leaf votes for a class
//          trees.terms
// Holds    The order within a depth depends on the atomics, but no walk's result does.
extern "C" __global__ void __launch_bounds__(512)
pack_nodes(const int* root, const int* feature, const double* threshold,
           const float* threshold_rest, const u8* missing_left, const int* children,
           const int* term_features, const float* term_weights, const int* leaf_class,
           LeafValues leaves, int hard_votes, PackedTrees trees) {
    constexpr bool HAS_NAN = (Value)0.5 != 0;
    __shared__ u32 n_pairs;
    const int tree = blockIdx.x;
    const i64 first_split = trees.split_starts[tree];
    // Until its depth's turn, a slot's route holds the node's link.
    PackedNode* slots = slots_of(trees, tree);
    if (threadIdx.x == 0) {  // the first depth is this thread's alone, so it needs no barrier
        slots[1].route = (Word)root[tree];
        n_pairs = 1;
    }

    for (u32 begin = 1, end = 2; begin < end;) {
        for (u32 slot = begin + threadIdx.x; slot < end; slot += blockDim.x) {
            int link = (int)slots[slot].route;
            if (link < 0) {
                int vote = leaf_class ? leaf_class[first_split + tree + ~link] : link;
                if (hard_votes && vote < 0)
                    vote = first_maximum(values_of(leaves, tree, vote), leaves.width);
                slots[slot].limit = vote;
                continue;
            }
            i64 split = first_split + link;
            Limit limit = round_down(add_exactly(threshold[split], threshold_rest[split]), Value());
            Word wraps = HAS_NAN && missing_left[split];
            Word pair = atomicAdd(&n_pairs, 1u);
            Word source = OBLIQUE ? 0 : source_of(trees, feature[split]);
            slots[slot] = {limit.key + wraps, (pair << trees.source_bits | source) << 1 | wraps};
            for (int j = 0; OBLIQUE && j < trees.n_terms; j++) {
                i64 term = split * trees.n_terms + j;
                terms_of(trees, tree, pair)[j] = {source_of(trees, term_features[term]),
                                                  term_weights[term]};
            }
            // No key exceeds the greatest, so swapping the children sends every row right.
            slots[2 * pair].route = (Word)children[2 * split + limit.all_right];
            slots[2 * pair + 1].route = (Word)children[2 * split + !limit.all_right];
        }
        __syncthreads();  // the next depth is complete
        begin = end;
        end = 2 * n_pairs;
        __syncthreads();  // every thread has read its size
    }
}
