// Integer sums over each tree's bag, by class and by level. See docs/internals/specification.md.
//
// `counts` is (n_trees, n_rows), or null for one draw of each row. `weights` is (n_rows,), and a
// row weighs ceil(weight * weight_scale), or 1 if it is null. Callers keep every sum below 2^63.
#include "random.cuh"

// A block's 64-bit sums. Few cells would make hot atomics in memory, so they are kept on chip if
// the launch has room for them, as pairs of words, since only 32-bit atomics are native there.
struct Cells {
    u32* words;  // null if the sums go straight to memory

    __device__ Cells(int n_cells, int n_shared_cells)
        : words(n_cells <= n_shared_cells ? (u32*)dynamic_shared : nullptr) {
        if (words)
            for (int i = threadIdx.x; i < 2 * n_cells; i += blockDim.x) words[i] = 0;
        __syncthreads();
    }

    __device__ void add(int cell, u64* total, u64 value) const {
        if (!value) return;
        if (!words) {
            atomicAdd(total, value);
            return;
        }
        const u32 carry = (value + atomicAdd(words + 2 * cell, (u32)value)) >> 32;
        if (carry) atomicAdd(words + 2 * cell + 1, carry);
    }

    // Adds `n_cells` cells from `first` on to their totals. The whole block calls it.
    __device__ void flush(int first, int n_cells, u64* totals) const {
        __syncthreads();
        if (!words) return;
        for (int i = threadIdx.x; i < n_cells; i += blockDim.x) {
            const u64 sum = (u64)words[2 * (first + i) + 1] << 32 | words[2 * (first + i)];
            if (sum) atomicAdd(totals + i, sum);
        }
    }
};

// Calls `visit(row, draws, weight)` on the rows of tree blockIdx.y's bag in one chunk.
template <class Visit>
__device__ inline void visit_bag(
    const u8* counts, const double* weights, double weight_scale, int chunk, int chunk_rows,
    int n_rows, Visit visit) {
    const int stop = min((chunk + 1) * chunk_rows, n_rows);
    for (int row = chunk * chunk_rows + threadIdx.x; row < stop; row += blockDim.x) {
        const u32 draws = counts ? counts[(i64)blockIdx.y * n_rows + row] : 1;
        if (draws) visit(row, draws, weights ? (u64)ceil(weights[row] * weight_scale) : 1ull);
    }
}

// Threads  Grid (n_chunks, n_trees). A block owns `chunk_rows` rows.
// Reads    labels  (n_rows,), or null for one class
// Updates  sums    (n_trees, n_classes), zero before: draws times weights
// Shared   8 * n_shared_cells bytes
extern "C" __global__ void sum_classes(
    const u8* __restrict__ counts, const double* __restrict__ weights, double weight_scale,
    const u16* __restrict__ labels, u64* sums,
    int n_rows, int chunk_rows, int n_classes, int n_shared_cells) {
    const Cells cells(n_classes, n_shared_cells);
    u64* totals = sums + (i64)blockIdx.y * n_classes;
    visit_bag(counts, weights, weight_scale, blockIdx.x, chunk_rows, n_rows,
              [&](int row, u32 draws, u64 weight) {
        const int label = labels ? labels[row] : 0;
        cells.add(label, totals + label, draws * weight);
    });
    cells.flush(0, n_classes, totals);
}

// What levels are ordered by: `labels` and each tree's value for each class, or `values` and each
// tree's range.
struct LevelTargets {
    const u16* labels;
    const u16* classes;  // (n_trees, n_classes)
    const double* values;
    const double* centres;
    const double* scales;
    int n_classes;
};

// Sum the weights and the weighted targets of each level's distinct rows.
//
// Threads  Grid (n_columns * n_chunks, n_trees). A block owns `chunk_rows` rows of one column.
// Reads    levels   (n_columns, n_rows); MISSING_CODE is in no sum
//          starts   (n_columns + 1,) where each column's levels begin among all n_levels
// Updates  sums     (2, n_trees, n_levels), zero before
//          squares  (n_trees, n_columns), zero before: squared targets, without weights
// Shared   8 * n_shared_cells bytes; a level takes two cells
extern "C" __global__ void sum_levels(
    const u8* __restrict__ counts, const double* __restrict__ weights, double weight_scale,
    const u16* __restrict__ levels, const int* __restrict__ starts, LevelTargets targets,
    u64* sums, u64* squares, int n_rows, int chunk_rows, int n_columns, int n_shared_cells) {
    constexpr double MIDDLE = 1 << (TARGET_BITS - 1), TOP = (1 << TARGET_BITS) - 1;
    const int tree = blockIdx.y, column = blockIdx.x % n_columns;
    const int size = starts[column + 1] - starts[column];
    const i64 n_levels = starts[n_columns];
    u64* weight_totals = sums + tree * n_levels + starts[column];
    u64* target_totals = weight_totals + gridDim.y * n_levels;
    const u16* class_values = targets.classes + (i64)tree * targets.n_classes;
    const double centre = targets.labels ? 0 : targets.centres[tree];
    const double scale = targets.labels ? 0 : targets.scales[tree];

    const Cells cells(2 * size, n_shared_cells);
    u64 square_sum = 0;
    visit_bag(counts, weights, weight_scale, blockIdx.x / n_columns, chunk_rows, n_rows,
              [&](int row, u32, u64 weight) {
        const int level = levels[(i64)column * n_rows + row];
        const u32 target = targets.labels
            ? class_values[targets.labels[row]]
            : (u32)fmin(fmax((targets.values[row] - centre) * scale + MIDDLE, 0.0), TOP);
        if (level == MISSING_CODE) return;
        cells.add(level, weight_totals + level, weight);
        cells.add(size + level, target_totals + level, weight * target);
        square_sum += target * target;
    });
    cells.flush(0, size, weight_totals);
    cells.flush(size, size, target_totals);
    square_sum = warp_sum(square_sum);
    if (lane_index() == 0) atomicAdd(squares + (i64)tree * n_columns + column, square_sum);
}

// Both zeros are 0, and every NaN is 1.
__device__ inline u64 bits_to_hash(float value) {
    return isnan(value) ? 1 : value == 0 ? 0 : __float_as_uint(value);
}

// Hash each row: the sum of its cells' bits times `factors`, and of its target's mixed bits.
//
// Threads  One per row, in whole warps. HASH_LANES lanes read a row together, a sector at a time.
// Reads    codes, values    (n_rows, n_features); one of them is null
//          labels, targets  (n_rows,); one or both are null
// Writes   hashes           (n_rows,)
extern "C" __global__ void hash_rows(
    const u16* __restrict__ codes, const float* __restrict__ values,
    const u16* __restrict__ labels, const double* __restrict__ targets,
    const u64* __restrict__ factors, u64* __restrict__ hashes, int n_rows, int n_features) {
    constexpr int HASH_LANES = 16;
    const i64 own_row = thread_in_grid();
    const int lane = lane_index() % HASH_LANES;
    if (own_row - lane_index() >= n_rows) return;
    u64 hash = 0;
    for (int turn = 0; turn < HASH_LANES; ++turn) {
        const i64 row = own_row - lane + turn;
        u64 sum = 0;
        for (int column = lane; row < n_rows && column < n_features; column += HASH_LANES) {
            const i64 cell = row * n_features + column;
            sum += factors[column] * (codes ? codes[cell] : bits_to_hash(values[cell]));
        }
        for (int step = HASH_LANES / 2; step > 0; step /= 2)
            sum += __shfl_xor_sync(ALL_LANES, sum, step);
        if (turn == lane) hash = sum;
    }
    if (own_row >= n_rows) return;
    if (labels) hash += mix64(labels[own_row]);
    if (targets) hash += mix64(__double_as_longlong(targets[own_row]));
    hashes[own_row] = hash;
}

// Give each distinct hash a slot, which ends up holding `n_rows - row` for its first row.
//
// Threads  One per row.
// Updates  slots  (n_slots,), zero before; more than there are rows
// Holds    A slot never changes its hash, so the order of the threads decides only where each lies.
extern "C" __global__ void claim_slots(
    const u64* __restrict__ hashes, u32* slots, int n_rows, u32 n_slots) {
    const i64 row = thread_in_grid();
    if (row >= n_rows) return;
    const u64 hash = hashes[row];
    const u32 claim = n_rows - row;
    for (u32 slot = below(mix64(hash), n_slots);; slot = slot + 1 < n_slots ? slot + 1 : 0) {
        u32 held = ((volatile u32*)slots)[slot];  // spares a hot slot most atomics; a stale value is only lower
        if (!held && !(held = atomicCAS(slots + slot, 0u, claim))) return;
        if (hashes[n_rows - held] != hash) continue;
        if (claim > held) atomicMax(slots + slot, claim);
        return;
    }
}

// Threads  One per slot.
// Updates  marks  (n_rows,), zero before: 1 for the first row of each hash
extern "C" __global__ void mark_distinct_rows(
    const u32* __restrict__ slots, u8* __restrict__ marks, int n_rows, u32 n_slots) {
    const i64 slot = thread_in_grid();
    if (slot < n_slots && slots[slot]) marks[n_rows - slots[slot]] = 1;
}

// Copy the categorical columns of a table, so that each tree reads them from the cache.
//
// Threads  One per cell of `levels`.
// Reads    codes, values  (n_rows, n_features); one of them is null
//          is_counted     (n_rows,) or null; where it is 0, a row gets MISSING_CODE
// Writes   levels         (n_columns, n_rows)
extern "C" __global__ void gather_levels(
    const u16* __restrict__ codes, const float* __restrict__ values,
    const int* __restrict__ columns, const u8* __restrict__ is_counted, u16* __restrict__ levels,
    int n_rows, int n_features, int n_columns) {
    const i64 cell = thread_in_grid();
    if (cell >= (i64)n_rows * n_columns) return;
    const i64 source = cell % n_rows * n_features + columns[cell / n_rows];
    if (is_counted && !is_counted[cell % n_rows]) levels[cell] = MISSING_CODE;
    else if (codes) levels[cell] = codes[source];
    else levels[cell] = isnan(values[source]) ? MISSING_CODE : (u32)values[source];
}

// Threads  One per (tree, strip).
// Writes   rows  (n_trees, n_strips) the bag's first row in each strip of the table, or -1
extern "C" __global__ void sample_bags(
    const u8* __restrict__ counts, int* __restrict__ rows,
    int n_trees, int n_rows, int strip_rows, int n_strips) {
    const i64 cell = thread_in_grid(), tree = cell / n_strips;
    if (tree >= n_trees) return;
    int row = cell % n_strips * strip_rows;
    const int stop = min(row + strip_rows, n_rows);
    while (row < stop && !counts[tree * n_rows + row]) ++row;
    rows[cell] = row < stop ? row : -1;
}
