// Leaves are numbered by counting the marks before them, across the whole batch.
#include "grow/batch.cuh"

// The leaf that holds a position. `marked` is the running total of marks, per 32 positions.
__device__ inline int leaf_at(const Batch& batch, const int* marked, int position) {
    const u32 later = batch.marks[position / 32].starts >> position % 32 >> 1;
    return marked[position / 32] - __popc(later) - 1;
}

// The tree that holds a leaf.
__device__ inline int tree_of(const Batch& batch, const int* first_leaves, int leaf) {
    int low = 0, high = batch.n_trees;
    while (high - low > 1) {
        const int middle = (low + high) / 2;
        (first_leaves[middle] <= leaf ? low : high) = middle;
    }
    return low;
}
