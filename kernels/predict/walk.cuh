// Packed trees, and the walk from their roots to their leaves.
//
// Macros   SPLITS  0 if all columns are numeric, 1 if some are categorical, 2 for oblique splits
//          Value   the rows' type: float, or double unless splits are oblique, or i64 or u64 if
//                  SPLITS is 0. Oblique splits read standardised rows.
//          Word    u32 or u64: at least as wide as Value, and wide enough for every route

#include "combinations.cuh"
#include "predict/walk_keys.cuh"

constexpr bool RANKED = SPLITS == 1, OBLIQUE = SPLITS == 2;

// A tree's root is in slot 1, and the children of a split are in slots 2 * pair and 2 * pair + 1.
//
//          limit                                    route, from the top bit down
// split    the last key to go left + missing_left   0, pair, source, missing_left
// leaf     its vote: a class, or ~(row of values)   ~(its number)
//
// A source is a column. Unless SPLITS is 0, one more bit follows it, set if it is categorical.
// An oblique split has none of its own: each of its terms has one.
struct alignas(2 * sizeof(Word)) PackedNode {
    Word limit;
    Word route;

    __device__ bool is_leaf() const { return route >= TOP_BIT; }
    __device__ int leaf() const { return (int)~route; }
    __device__ int vote() const { return (int)limit; }
};

struct alignas(8) Term {
    u32 source;
    float weight;
};

struct PackedTrees {
    Word* nodes;  // (2 * (n_splits + n_trees), 2), read as PackedNode
    const i64* split_starts;  // (n_trees + 1,)
    int n_trees;
    int source_bits;
    const int* level_starts;  // (n_features + 1,), or null if all columns are numeric
    const u16* level_ranks;  // (n_trees, n_levels)
    i64 n_levels;
    Term* terms;  // (n_splits, n_terms), a tree's in the order of its pairs
    int n_terms;
};

__device__ inline PackedNode* slots_of(const PackedTrees& trees, int tree) {
    return (PackedNode*)trees.nodes + 2 * (trees.split_starts[tree] + tree);
}

__device__ inline Term* terms_of(const PackedTrees& trees, int tree, u32 pair) {
    return trees.terms + (trees.split_starts[tree] + pair - 1) * trees.n_terms;
}

// 0 for a numeric column.
__device__ inline int count_levels(const PackedTrees& trees, int column) {
    if (SPLITS == 0 || !trees.level_starts) return 0;
    return trees.level_starts[column + 1] - trees.level_starts[column];
}

__device__ inline u32 source_of(const PackedTrees& trees, int column) {
    return SPLITS == 0 ? column : 2u * column + (count_levels(trees, column) > 0);
}

// A value as every tree reads it. In a categorical column that is its place in a tree's ranks, or
// MISSING_KEY if it is no level. Other values become keys, or keep their bits for combining.
__device__ inline Word cell_of(const PackedTrees& trees, Value value, int column) {
    if (const int n_levels = count_levels(trees, column)) {
        const bool is_level = value > (Value)-1 && value < n_levels;
        return is_level ? trees.level_starts[column] + (int)value : MISSING_KEY;
    }
    return OBLIQUE ? __float_as_uint(value) : key_of(value);
}

// The key that a split compares. `cell_at(column)` gives the row's cells.
template <class CellAt>
__device__ inline Word key_at(const PackedTrees& trees, int tree, u32 pair, u32 source,
                              CellAt cell_at) {
    const u16* ranks = trees.level_ranks + tree * trees.n_levels;
    if constexpr (OBLIQUE) {
        const Term* terms = terms_of(trees, tree, pair);
        float sum = 0;
#pragma unroll 1  // unrolling spills registers
        for (int j = 0; j < trees.n_terms; j++) {
            const Term term = terms[j];
            const Word cell = cell_at(term.source >> 1);
            float value = __uint_as_float(cell);  // MISSING_KEY is a NaN
            if (term.source & 1 && cell != MISSING_KEY)
                value = level_value(ranks[cell], count_levels(trees, term.source >> 1));
            sum = add_term(sum, j, term.weight, value);
        }
        const u32 code = combination_code(sum);
        return code == MISSING_CODE ? MISSING_KEY : key_of(combination_value(code));
    } else if constexpr (RANKED) {
        const Word cell = cell_at(source >> 1);
        if (!(source & 1) || cell == MISSING_KEY) return cell;
        const u16 rank = ranks[cell];
        return rank == MISSING_CODE ? MISSING_KEY : key_of((Value)rank);
    } else {
        return cell_at(source);
    }
}

// Walk one row down N trees from `first_tree` on, side by side so that their loads overlap.
// Walks past the last tree repeat that tree.
template <int N, class CellAt>
__device__ inline void walk(const PackedTrees& trees, int first_tree, CellAt cell_at,
                            PackedNode (&nodes)[N]) {
    const u32 source_mask = (1u << trees.source_bits) - 1;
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
            int tree = min(first_tree + i, trees.n_trees - 1);
            u32 source = (u32)(route >> 1) & source_mask;
            u32 pair = (u32)(route >> (trees.source_bits + 1));
            // Adding missing_left wraps the key of NaN round to 0, and keeps the others in order.
            Word key = key_at(trees, tree, pair, source, cell_at) + (route & 1);
            nodes[i] = slots[i][2 * pair + (key > nodes[i].limit)];
        }
    }
}
