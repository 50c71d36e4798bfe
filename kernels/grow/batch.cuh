// A batch of growing trees. Null pointers stand for what a fit does not use.
//
// The trees' bags lie end to end in one row list, and a node owns a run of positions in it. A
// split moves its rows to the same positions of the list's other buffer, left rows first. Each side
// keeps its order, which is the table's, or for absolute error that of the targets:
//
//     position   0 1 2 3 4 5 6        The split whose right child starts at position 4 is
//     parent    [a b c d e f g]       stored in slot 4, and a leaf sets the bit of its first
//     children  [b c f g][a d e]      position. So no number depends on the order of the work.
#include "common.cuh"

struct Row {
    u32 index;   // in the table
    u32 weight;  // how often the bag drew it, or in a weighted fit its `pack_weight`
    u32 target;  // its class, or its regression target as rescaled by the node that holds it
};

struct alignas(16) Split {
    u32 name_and_side;  // 2 * (see `candidate_name`) + (NaN goes left)
    u16 left_code;      // the node's nearest codes on each side of the cut
    u16 right_code;
    double gain;
};

// What the search adds up for several outputs: an output's target, or whether it has a class.
struct alignas(8) Channel {
    int output;
    int label;
};

// Where leaves begin, and in which buffer their rows lie, for 32 positions.
struct alignas(8) Marks {
    u32 starts;
    u32 buffers;
};

struct Batch {
    // The TrainingSet.
    const u16* codes;      // (n_table_rows, n_features), or the steps of SparseCodes
    const i64* entry_starts;  // the other arrays of those
    const int* entry_rows;
    const u16* bases;
    const float* values;   // the same, standardised, for oblique splits
    const u8* lows;        // (n_features, n_codes) values of the two `value_` fields' Format
    const u8* highs;
    const i64* code_starts;  // where each column begins in those two; null if every n_codes
    const u16* labels;     // these two are (n_table_rows, n_outputs)
    const double* targets;
    const double* weights;
    const int* level_starts;

    const i8* directions;  // (n_features,) of monotonic constraints

    // The TreePlans.
    const u64* tree_keys;
    const u8* counts;
    const double* class_factors;
    const double* min_leaf_weights;
    const double* min_gains;
    const int* subspaces;    // (n_trees, n_columns)
    const u16* level_ranks;  // (n_trees, n_levels)

    const int* run_ends;     // (n_trees, n_runs) positions, see row_lists.cu
    u32* row_indices;        // (2, n_positions), see Rows
    u32* row_loads;
    u16* staged;             // (n_candidates, staged_stride) the candidates' codes, see `span_of`
    Split* splits;           // (n_positions,)
    int* links;              // (n_positions, 2) a split's position, or ~(a leaf's start)
    Marks* marks;            // (n_positions / 32,)
    double* entropy_terms;   // (SHORT_SUM,) `x_log_x` of each whole number

    i64 n_positions;
    i64 staged_stride;
    int n_trees;
    int n_table_rows;
    int n_runs;
    int n_features;
    int n_columns;  // that a tree may use
    int n_codes;
    int n_levels;
    int n_classes;
    int value_kind;
    int value_bits;

    int n_candidates;
    int tile_candidates;    // that are staged in one pass over the rows; times N_TERMS, WARP at most
    int n_all_candidates;  // of a node, in all its rounds of candidates
    int max_depth;
    int min_split_rows;
    int min_leaf_rows;
    int medium_rows;  // one warp splits a node of up to this many rows
    int chunk_rows;   // a larger node is shared among warps in chunks of this many

    // For several outputs.
    const Channel* channels;
    u64* channel_targets;  // (n_groups, n_positions) 16 bits for each channel of a group
    double gain_divisor;
    int n_channels;
    int n_outputs;
};

// The first position of a tree, or for n_trees the end of the list.
__device__ inline int tree_start(const Batch& batch, int tree) {
    return tree ? batch.run_ends[tree * batch.n_runs - 1] : 0;
}

// Rows from some position of a buffer on. Most steps read only an index or only a load, which is a
// weight and a target of 16 bits each, so the two lie apart.
struct Rows {
    u32* indices;
    u32* loads;

    __device__ Row operator[](u32 i) const { return {indices[i], loads[i] & 0xffff, loads[i] >> 16}; }
    __device__ void put_load(u32 i, Row row) const { loads[i] = row.weight | row.target << 16; }
    __device__ void put(u32 i, Row row) const { indices[i] = row.index, put_load(i, row); }
};

__device__ inline Rows rows_at(const Batch& batch, int buffer, int position) {
    const u32 first = buffer * (u32)batch.n_positions + position;
    return {batch.row_indices + first, batch.row_loads + first};
}
