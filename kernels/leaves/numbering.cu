// Turn the slots and marks of grown trees into dense arrays, numbered from left to right.
#include "grow/candidates.cuh"
#include "leaves/numbering.cuh"

// Threads  One per 32 positions.
extern "C" __global__ void count_marks(Batch batch, int* counts) {
    const i64 word = thread_in_grid();
    if (word * 32 < batch.n_positions) counts[word] = __popc(batch.marks[word].starts);
}

// Threads  One per tree, and one more for the end.
// Writes   first_leaves  (n_trees + 1,)
extern "C" __global__ void find_first_leaves(Batch batch, const int* marked, int* first_leaves) {
    const i64 tree = thread_in_grid();
    if (tree <= batch.n_trees) first_leaves[tree] = tree ? leaf_at(batch, marked, tree_start(batch, tree) - 1) + 1 : 0;
}

// Threads  One per 32 positions.
// Writes   leaf_starts  (n_leaves + 1,) positions, ending in n_positions
//          leaf_buffers (n_leaves,)
extern "C" __global__ void list_leaves(Batch batch, const int* marked, int* leaf_starts, u8* leaf_buffers) {
    const i64 word = thread_in_grid();
    if (word * 32 >= batch.n_positions) return;
    const Marks marks = batch.marks[word];
    int leaf = marked[word] - __popc(marks.starts);
    for (u32 starts = marks.starts; starts; starts &= starts - 1, ++leaf) {
        const int bit = __ffs(starts) - 1;
        leaf_starts[leaf] = word * 32 + bit;
        leaf_buffers[leaf] = marks.buffers >> bit & 1;
    }
    if ((word + 1) * 32 >= batch.n_positions) leaf_starts[leaf] = batch.n_positions;
}

// The arrays of `Trees` in gpuforest/_model/trees.py, with codes in place of thresholds.
struct Splits {
    int* root;
    int* feature;
    u16* left_code;
    u16* right_code;
    u8* missing_left;
    int* children;
    double* gain;
    int* term_features;
    float* term_weights;
    double* fractions;  // across the gap between the codes, for extra-trees
};

// Threads  One per leaf. It copies the split on the leaf's left, or for a first leaf the root link.
extern "C" __global__ void collect_splits(
    Batch batch, const int* marked, const int* leaf_starts, const int* first_leaves, Splits out) {
    const i64 leaf = thread_in_grid();
    if (leaf >= first_leaves[batch.n_trees]) return;
    const int tree = tree_of(batch, first_leaves, leaf), first_leaf = first_leaves[tree];
    const i64 position = leaf_starts[leaf];
    const auto numbered = [&](int link) {
        return link < 0 ? ~(leaf_at(batch, marked, ~link) - first_leaf)
                        : leaf_at(batch, marked, link) - first_leaf - 1;
    };
    if (leaf == first_leaf) {
        out.root[tree] = numbered(batch.links[2 * position]);
        return;
    }
    const i64 index = leaf - tree - 1;
    const Split split = batch.splits[position];
    for (int j = 0; j < N_TERMS; ++j) {
        const Term term = term_of(batch, tree, split.name_and_side / 2, j);
        if (j == 0) out.feature[index] = term.feature;
        if (OBLIQUE) out.term_features[index * N_TERMS + j] = term.feature, out.term_weights[index * N_TERMS + j] = term.weight;
    }
    if (out.fractions)
        out.fractions[index] = (hash64(mix64(batch.tree_keys[tree]), leaf - first_leaf - 1) >> 11) * 0x1p-53;
    out.missing_left[index] = split.name_and_side % 2;
    out.left_code[index] = split.left_code;
    out.right_code[index] = split.right_code;
    out.gain[index] = split.gain;
    for (int side = 0; side < 2; ++side) out.children[2 * index + side] = numbered(batch.links[2 * position + side]);
}
