// Packed trees, and the walk from their roots to their leaves.
//
// Macros   Value  the rows' type: float, double, i64 or u64
//          Word   u32 or u64: at least as wide as Value, and wide enough for every route

#include "common.cuh"

constexpr Word TOP_BIT = (Word)1 << (8 * sizeof(Word) - 1);
constexpr Word MISSING_KEY = ~(Word)0;
constexpr int FLOAT_INFINITY = 0x7f800000;
constexpr i64 DOUBLE_INFINITY = 0x7ff0000000000000;

// A float's signed distance from zero, counted in floats. Comparing these, and not the floats,
// keeps float32 denormals, which the GPU would flush to zero.
__device__ inline int ordinal(float value) {
    int bits = __float_as_int(value);
    return bits < 0 ? -(bits & 0x7fffffff) : bits;
}

__device__ inline i64 ordinal(double value) {
    i64 bits = __double_as_longlong(value);
    return bits < 0 ? -(bits & 0x7fffffffffffffff) : bits;
}

template <class Ordinal>
__device__ inline Word float_key(Ordinal place, Ordinal infinity) {
    return place > infinity || place < -infinity ? MISSING_KEY : TOP_BIT + (Word)place;
}

// Keys are unsigned, and ordered as their values are. NaN comes last.
__device__ inline Word key_of(float value) { return float_key(ordinal(value), FLOAT_INFINITY); }
__device__ inline Word key_of(double value) { return float_key(ordinal(value), DOUBLE_INFINITY); }
__device__ inline Word key_of(i64 value) { return TOP_BIT + (Word)value; }
__device__ inline Word key_of(u64 value) { return (Word)value; }

__device__ inline bool is_infinite(float value) {
    return (__float_as_int(value) & 0x7fffffff) == FLOAT_INFINITY;
}
__device__ inline bool is_infinite(double value) {
    return (__double_as_longlong(value) & 0x7fffffffffffffff) == DOUBLE_INFINITY;
}
__device__ inline bool is_infinite(i64) { return false; }
__device__ inline bool is_infinite(u64) { return false; }

// A tree's root is in slot 1, and the children of a split are in slots 2 * pair and 2 * pair + 1.
//
//          limit                                    route, from the top bit down
// split    the last key to go left + missing_left   0, pair, feature, missing_left
// leaf     its vote: a class, or ~(row of values)   ~(its number)
struct alignas(2 * sizeof(Word)) PackedNode {
    Word limit;
    Word route;

    __device__ bool is_leaf() const { return route >= TOP_BIT; }
    __device__ int leaf() const { return (int)~route; }
    __device__ int vote() const { return (int)limit; }
};

struct PackedTrees {
    Word* nodes;  // (2 * (n_splits + n_trees), 2), read as PackedNode
    const i64* split_starts;  // (n_trees + 1,)
    int n_trees;
    int feature_bits;
};

__device__ inline PackedNode* slots_of(const PackedTrees& trees, int tree) {
    return (PackedNode*)trees.nodes + 2 * (trees.split_starts[tree] + tree);
}

// Walk one row down N trees from `first_tree` on, side by side so that their loads overlap.
// `key_at(feature)` gives the row's keys. Walks past the last tree repeat that tree.
template <int N, class KeyAt>
__device__ inline void walk(const PackedTrees& trees, int first_tree, KeyAt key_at,
                            PackedNode (&nodes)[N]) {
    const u32 feature_mask = (1u << trees.feature_bits) - 1;
    const PackedNode* slots[N];
#pragma unroll
    for (int i = 0; i < N; i++) {
        slots[i] = slots_of(trees, min(first_tree + i, trees.n_trees - 1));
        nodes[i] = slots[i][1];
    }
    while (true) {
        Word all_routes = ~(Word)0;
#pragma unroll
        for (int i = 0; i < N; i++) all_routes &= nodes[i].route;
        if (all_routes >= TOP_BIT) return;
#pragma unroll
        for (int i = 0; i < N; i++) {
            if (nodes[i].is_leaf()) continue;
            Word route = nodes[i].route;
            // Adding missing_left wraps the key of NaN round to 0, and keeps the others in order.
            Word key = key_at((u32)(route >> 1) & feature_mask) + (route & 1);
            u32 pair = (u32)(route >> (trees.feature_bits + 1));
            nodes[i] = slots[i][2 * pair + (key > nodes[i].limit)];
        }
    }
}
