// Predict with packed trees: in one step from a tile of rows on chip, or in two steps.
//
// Macros   SPLITS, Value, Word  as in walk.cuh
//          WALKS                trees that a thread of predict_tiles walks at once
//          SPARSE               whether rows are in CSR form, with X for their values
//
// Kernels that read rows raise *infinite, which starts at 0, to n_features - column for each
// column with an infinite value.

#include "predict/nodes.cuh"
#include "predict/walk.cuh"
#include "sparse.cuh"

constexpr int VOTES_AT_ONCE = 8;

struct alignas(16) TwoValues {
    double first;
    double second;
};

// Add one column of the votes of N trees to `sum`, in order. All loads start before the first add.
template <int N>
__device__ inline double add_votes(double sum, const LeafValues& leaves, int first_tree,
                                   const int (&votes)[N], int column) {
    double values[N];
#pragma unroll
    for (int i = 0; i < N; i++) {
        values[i] = votes[i] == column ? 1.0 : 0.0;
        if (votes[i] < 0) values[i] = values_of(leaves, first_tree + i, votes[i])[column];
    }
#pragma unroll
    for (int i = 0; i < N; i++) sum += values[i];
    return sum;
}

// The leaf of one tree for one row, which is read where it lies.
__device__ inline PackedNode find_leaf(const Value* X, const i64* row_starts, const int* columns,
                                       i64 row, int n_features, const PackedTrees& trees, int tree) {
    const Value* values = X + row * n_features;
    const auto cell_at = [&](u32 column) {
        return cell_of(trees, SPARSE ? stored_cell(row_starts, columns, X, row, column) : values[column], column);
    };
    PackedNode end[1];
    walk(trees, tree, cell_at, end);
    return end[0];
}

// Average each row's leaf values over the trees.
//
// Threads  A thread per row. Blocks are whole warps, so that a thread keeps to its own banks.
// Reads    X      (n_rows, n_features)
// Writes   means  (n_rows, width)
// Shared   Per thread, `width` doubles and n_features cells, which no other thread touches.
// Holds    Values are added in tree order.
extern "C" __global__ void __launch_bounds__(1024, 1)
predict_tiles(const Value* __restrict__ X, PackedTrees trees, LeafValues leaves,
              double* __restrict__ means, int* infinite, i64 n_rows, int n_features) {
    const int stride = blockDim.x, width = leaves.width;
    double* sums = (double*)dynamic_shared + threadIdx.x;
    Word* cells = (Word*)((double*)dynamic_shared + width * stride) + threadIdx.x;
    const i64 row = thread_in_grid();
    if (row >= n_rows) return;

    int infinite_here = 0;
    for (int column = 0; column < n_features; column++) {
        Value value = X[row * n_features + column];
        cells[column * stride] = cell_of(trees, value, column);
        if (is_infinite(value)) infinite_here = max(infinite_here, n_features - column);
    }
    if (infinite_here) atomicMax(infinite, infinite_here);
    for (int column = 0; column < width; column++) sums[column * stride] = 0;

    for (int first = 0; first < trees.n_trees; first += WALKS) {
        PackedNode ends[WALKS];
        walk(trees, first, [=](u32 column) { return cells[column * stride]; }, ends);
        int votes[WALKS];
#pragma unroll
        for (int i = 0; i < WALKS; i++)
            votes[i] = first + i < trees.n_trees ? ends[i].vote() : NO_VOTE;

        if (width == 2) {  // one load fetches both shares
            TwoValues shares[WALKS];
#pragma unroll
            for (int i = 0; i < WALKS; i++) {
                shares[i] = {votes[i] == 0 ? 1.0 : 0.0, votes[i] == 1 ? 1.0 : 0.0};
                if (votes[i] < 0)
                    shares[i] = *(const TwoValues*)values_of(leaves, first + i, votes[i]);
            }
            TwoValues sum = {sums[0], sums[stride]};
#pragma unroll
            for (int i = 0; i < WALKS; i++)
                sum = {sum.first + shares[i].first, sum.second + shares[i].second};
            sums[0] = sum.first;
            sums[stride] = sum.second;
        } else {
            for (int column = 0; column < width; column++) {
                double& sum = sums[column * stride];
                sum = add_votes(sum, leaves, first, votes, column);
            }
        }
    }
    for (int column = 0; column < width; column++)
        means[row * width + column] = sums[column * stride] / trees.n_trees;
}

// Find each row's leaf in each tree.
//
// Threads  A thread per (row, tree). They also stride over dense rows in search of infinities.
// Reads    X     (n_rows, n_features)
// Writes   ends  (n_rows, n_trees) the leaves' votes if `as_votes`, else their numbers
extern "C" __global__ void find_leaves(const Value* __restrict__ X, const i64* row_starts,
                                       const int* columns, PackedTrees trees,
                                       int* __restrict__ ends, int* infinite, i64 n_rows,
                                       int n_features, int as_votes) {
    const i64 index = thread_in_grid();
    for (i64 cell = index; !SPARSE && cell < n_rows * n_features; cell += (i64)gridDim.x * blockDim.x)
        if (is_infinite(X[cell])) atomicMax(infinite, n_features - (int)(cell % n_features));

    const i64 row = index / trees.n_trees;
    if (row >= n_rows) return;
    const PackedNode end = find_leaf(X, row_starts, columns, row, n_features, trees, index % trees.n_trees);
    ends[index] = as_votes ? end.vote() : end.leaf();
}

// Give each leaf its number among its tree's nodes, depth first. A node comes after the leaves on its left,
// as many splits, and one more split for each left turn on the way to it.
//
// Threads  A thread per (row, tree).
// Reads    the arrays of `Trees`
// Updates  leaves  (n_rows, n_trees)
extern "C" __global__ void number_leaves(int* __restrict__ leaves, const i64* split_starts, const int* root,
                                         const int* __restrict__ children, i64 n_rows, int n_trees) {
    const i64 index = thread_in_grid();
    if (index >= n_rows * n_trees) return;
    const int leaf = leaves[index], tree = index % n_trees;
    const int* own = children + 2 * split_starts[tree];
    int node = 2 * leaf;
    for (int link = root[tree]; link >= 0; link = own[2ll * link + (leaf > link)]) node += leaf <= link;
    leaves[index] = node;
}

// Find the vote of each of some trees for each row that its bag does not hold.
//
// Threads  A thread per (row, tree), so that a warp's few rows stay in the cache.
// Reads    X      (n_rows, n_features), the table's rows from first_row on
//          bags   (n_trees, n_table_rows), of the trees from first_tree on
// Writes   votes  (n_rows, n_trees), NO_VOTE where the bag holds the row
extern "C" __global__ void find_votes(const Value* __restrict__ X, const i64* row_starts,
                                      const int* columns, PackedTrees trees,
                                      const u8* __restrict__ bags, int* __restrict__ votes,
                                      i64 first_row, int n_rows, i64 n_table_rows, int n_features,
                                      int first_tree, int n_trees) {
    const u32 index = thread_in_grid(), row = index / n_trees, tree = index % n_trees;
    if (row >= n_rows) return;
    int vote = NO_VOTE;
    if (!bags[tree * n_table_rows + first_row + row])
        vote = find_leaf(X, row_starts, columns, row, n_features, trees, first_tree + tree).vote();
    votes[index] = vote;
}

// Average the values that each row's votes stand for, adding them in tree order.
//
// Threads  A thread per (row, column).
// Reads    votes  (n_rows, n_trees)
// Writes   means  (n_rows, width)
extern "C" __global__ void average_votes(const int* __restrict__ votes, LeafValues leaves,
                                         double* __restrict__ means, i64 n_rows, int n_trees) {
    const i64 index = thread_in_grid(), row = index / leaves.width;
    if (row >= n_rows) return;
    const int column = index % leaves.width;
    double sum = 0;
    for (int first = 0; first < n_trees; first += VOTES_AT_ONCE) {
        int batch[VOTES_AT_ONCE];
#pragma unroll
        for (int i = 0; i < VOTES_AT_ONCE; i++)
            batch[i] = first + i < n_trees ? votes[row * n_trees + first + i] : NO_VOTE;
        sum = add_votes(sum, leaves, first, batch, column);
    }
    means[index] = sum / n_trees;
}

// Find the first maximum of each row.
//
// Threads  A thread per row.
// Reads    means    (n_rows, width)
// Writes   classes  (n_rows,)
extern "C" __global__ void pick_classes(const double* __restrict__ means, int* __restrict__ classes,
                                        i64 n_rows, int width) {
    const i64 row = thread_in_grid();
    if (row >= n_rows) return;
    classes[row] = first_maximum(means + row * width, width);
}
