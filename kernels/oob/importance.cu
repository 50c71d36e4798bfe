// Out-of-bag importance: how a tree's loss increases when a row takes one column from another row.
//
// Macros   SPLITS, Value, Word  as in walk.cuh
//          SEVERAL              whether the trees have several outputs

#include "predict/leaf_values.cuh"
#include "random.cuh"
#include "predict/walk.cuh"

// The arrays and numbers of `Permutation`, with both tables as the walk reads them.
struct Permutation {
    const Value* table;  // (n_rows, n_features)
    const Value* permuted_table;  // the same, or the noise
    const double* targets;
    const double* weights;
    const int* leaders;  // or null
    double unit;
    double local_scale;
    int n_features;
    int n_classes;
    int loss_divisor;
};

// Add to a 64-bit sum by halves, as shared memory has no native atomic of that width.
__device__ inline void add_by_halves(u64* sum, u64 amount) {
    u32* halves = (u32*)sum;
    const u32 low = (u32)amount, carry = low && atomicAdd(halves, low) + low < low;
    if (const u32 high = (u32)(amount >> 32) + carry) atomicAdd(halves + 1, high);
}

// Half the Brier score of a leaf's class shares, for a row of class `label`.
__device__ inline double class_loss(const LeafValues& leaves, int tree, int vote, int label) {
    if (vote >= 0) return vote != label;
    const double* shares = values_of(leaves, tree, vote);
    double squares = 0;
#pragma unroll 1
    for (int i = 0; i < leaves.width; i++) squares += shares[i] * shares[i];
    return (1 + squares) / 2 - shares[label];
}

// A row in one tree, with the group that `column` leads taken from `donor`, unless that is null.
struct ChangedRow {
    const PackedTrees& trees;
    int tree;
    const PackedNode* slots;
    const Value* own;
    int column;
    const Value* donor;
    const int* leaders;

    __device__ int leader_of(int j) const { return leaders ? leaders[j] : j; }

    __device__ u32 pair_of(PackedNode node) const { return node.route >> (trees.source_bits + 1); }

    __device__ u32 source_in(PackedNode node) const {
        return (u32)(node.route >> 1) & ((1u << trees.source_bits) - 1);
    }

    __device__ int leader_in(PackedNode node, int term) const {
        const u32 source =
            OBLIQUE ? terms_of(trees, tree, pair_of(node))[term].source : source_in(node);
        return leader_of(SPLITS == 0 ? source : source >> 1);
    }

    // Whether no earlier term of the split is in the group.
    __device__ bool is_first_in(PackedNode node, int term) const {
        while (OBLIQUE && term--)
            if (leader_in(node, term) == column) return false;
        return true;
    }

    // The slot of the child that the row goes to.
    __device__ u32 step(PackedNode node) const {
        auto cell_at = [&](int j) {
            return cell_of(trees, (donor && leader_of(j) == column ? donor : own)[j], j);
        };
        const Word key = key_at(trees, tree, pair_of(node), source_in(node), cell_at);
        return 2 * pair_of(node) + (key + (node.route & 1) > node.limit);
    }

    __device__ PackedNode leaf_below(u32 slot) const {
        PackedNode node = slots[slot];
        while (!node.is_leaf()) node = slots[step(node)];
        return node;
    }

    // Slots rise along a path.
    __device__ bool reaches(u32 goal) const {
        u32 slot = 1;
        while (slot < goal && !slots[slot].is_leaf()) slot = step(slots[slot]);
        return slot == goal;
    }
};

// Add up the increases of each tree's out-of-bag rows. A row takes a *detour* at the first split on
// its path that a permuted value turns the other way, and only detours are walked.
//
// Threads  Grid (any, trees of the batch). A tree's threads stride over its rows.
// Reads    trees   with or without hard votes; the batch begins at `first_tree`
//          starts  (n_trees + 1,) where each tree's part of `rows` and of `permuted_rows` begins
//          keys    (n_trees,)
// Updates  sums    (n_trees, n_features + 1, max(n_classes, 1))
//          local   (n_rows, n_features + 1), or null
// Shared   One tree's sums, if `on_chip`.
// Holds    The sums are integers, so the order of the atomics cannot change them.
extern "C" __global__ void __launch_bounds__(256, 3)
sum_increases(Permutation permutation, PackedTrees trees, LeafValues leaves, int first_tree,
          const int* __restrict__ starts, const int* __restrict__ rows,
          const int* __restrict__ permuted_rows, const u64* __restrict__ keys, u64* sums, u64* local,
          int on_chip) {
    const int tree = first_tree + blockIdx.y, n_features = permutation.n_features;
    const u32 start = starts[blockIdx.y], n_listed = starts[blockIdx.y + 1] - start;
    const int n_groups = SEVERAL ? 1 : leaves.width;
    const i64 n_sums = (i64)(n_features + 1) * n_groups;
    const u64 shift_key = ~keys[blockIdx.y];
    u64* const tree_sums = sums + blockIdx.y * n_sums;
    u64* const block_sums = (u64*)dynamic_shared;
    for (int i = threadIdx.x; on_chip && i < n_sums; i += blockDim.x) block_sums[i] = 0;
    __syncthreads();

    for (u32 place = thread_in_grid(); place < n_listed; place += gridDim.x * blockDim.x) {
        const i64 row = rows[start + place];
        const double* targets = permutation.targets + row * (SEVERAL ? leaves.width : 1);
        const double target = *targets, weight = permutation.weights[row];
        auto loss_at = [&](PackedNode leaf) {
            if (permutation.n_classes) return class_loss(leaves, tree, leaf.vote(), (int)target);
            const double* values = values_of(leaves, tree, leaf.vote());
            double error = *values * permutation.unit - target, loss = error * error;
            if (!SEVERAL) return loss;
#pragma unroll 1
            for (int i = 1; i < leaves.width; i++) error = values[i] * permutation.unit - targets[i], loss += error * error;
            return loss / permutation.loss_divisor;
        };
        auto add_rise = [&](int column, double increase) {
            const i64 cell = (i64)column * n_groups + (permutation.n_classes ? (int)target : 0);
            const u64 amount = (i64)rint(increase * weight);
            if (on_chip) add_by_halves(block_sums + cell, amount);
            else atomicAdd(tree_sums + cell, amount);
            if (local)
                atomicAdd(local + row * (n_features + 1) + column,
                          (u64)(i64)rint(increase * permutation.local_scale));
        };
        const ChangedRow plain = {
            trees, tree, slots_of(trees, tree), permutation.table + row * n_features, -1, nullptr,
            permutation.leaders};
        const double loss = loss_at(plain.leaf_below(1));
        add_rise(n_features, 1);

        ChangedRow changed = plain;
        u64 detoured = 0;  // the columns that have had their detour, modulo 64
        u32 slot = 1;
        int term = 0;
        while (true) {
            // Lanes find their next detours first, so that they then walk them together.
            u32 detour = 0;
            while (!detour && !plain.slots[slot].is_leaf()) {
                const PackedNode node = plain.slots[slot];
                const u32 next = plain.step(node);
                const int column = changed.column = plain.leader_in(node, term);
                const bool may_be_done = detoured >> column % 64 & 1;
                if (!may_be_done || n_features > 64) {
                    u32 shifted = place + below(hash64(shift_key, column), n_listed);
                    if (shifted >= n_listed) shifted -= n_listed;
                    const i64 permuted_row = permuted_rows[start + shifted];
                    changed.donor = permutation.permuted_table + permuted_row * n_features;
                    if (changed.step(node) != next &&
                        (!may_be_done || (changed.is_first_in(node, term) && changed.reaches(slot))))
                        detour = next ^ 1;
                }
                if (!OBLIQUE || ++term == trees.n_terms) slot = next, term = 0;
            }
            if (!detour) break;
            detoured |= 1ull << changed.column % 64;
            const double increase = loss_at(changed.leaf_below(detour)) - loss;
            if (increase != 0) add_rise(changed.column, increase);
        }
    }

    __syncthreads();  // the block's sums are complete
    for (int i = threadIdx.x; on_chip && i < n_sums; i += blockDim.x)
        if (block_sums[i]) atomicAdd(tree_sums + i, block_sums[i]);
}
