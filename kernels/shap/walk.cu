// SHAP values by quadrature. The method and its names are in gpuforest/_backends/shap.py.
//
// Macros   Real          float or double, for the walk. Its results are added as integers.
//          POINTS        of the quadrature, that a thread takes at once: a multiple of 4
//          WIDTH         explained values that a thread takes at once
//          INTERACTIONS  0 or 1
//          THREADS       in a block of `walk_paths`

#include "shap/splits.cuh"

constexpr int FIRST = 0, SECOND = 1, STRAYED = 2;

struct alignas(16) Four {
    Real at[4];
};

struct alignas(16) Points {
    Real at[POINTS];
};

// What a split's chances are made of, for one tile of points.
struct Chances {
    Points doubt;
    Four shares;  // z * r2, -z * r1, r2 and r1
};

struct Forest {
    const Split* splits;
    const Real* chances;  // (n_splits, n_point_tiles) Chances
    const Real* values;  // (n_leaves, n_value_tiles * WIDTH), from -1 to 1
    const int* roots;  // (n_trees,) links
    const u16* level_ranks;  // (n_trees, n_levels)
    i64 n_levels;
    const Real* root_reach;  // (n_point_tiles, POINTS), in the unit of the sums
    const Real* lift_factors;  // the same shape: 1 / (1 - t)**2
    int n_point_tiles;
    int n_value_tiles;
};

// Fill in what depends on the points.
//
// Threads  A thread per (split, tile of points).
// Reads    traces   (n_splits,)
//          odds     (n_tiles, POINTS)
// Writes   chances  (n_splits, n_tiles) Chances
extern "C" __global__ void fill_chances(const Trace* traces, const double* odds, Real* chances,
                                        i64 n_splits, int n_tiles) {
    const i64 index = thread_in_grid(), split = index / n_tiles;
    if (split >= n_splits) return;
    const double z = traces[split].cover;
    const double r1 = traces[split].first_share, r2 = traces[split].second_share;
    Chances own;
#pragma unroll
    for (int i = 0; i < POINTS; i++) own.doubt.at[i] = 1 / (odds[index % n_tiles * POINTS + i] + z);
    own.shares = {{(Real)(z * r2), (Real)(-z * r1), (Real)r2, (Real)r1}};
    ((Chances*)chances)[index] = own;
}

// What a thread keeps of a split while it is below it. Heights fall along a path, so each height
// needs one frame. A warp's frames are interleaved in pieces of 16 bytes, for full-width accesses.
constexpr int REACH = 0, FIRST_MEANS = 1, LIFT = 1 + WIDTH, N_VECTORS = LIFT + INTERACTIONS;
constexpr int PIECE_REALS = 16 / sizeof(Real), PIECES = POINTS / PIECE_REALS;
constexpr int FRAME_PIECES = WARP * N_VECTORS * PIECES + WARP / 4;  // the cases come last

struct alignas(16) Piece {
    Real at[PIECE_REALS];
};

struct Frame {
    Piece* pieces;

    __device__ int& row_case() const {
        return ((int*)(pieces + WARP * N_VECTORS * PIECES))[lane_index()];
    }
    __device__ Points load(int vector) const {
        Points points;
#pragma unroll
        for (int p = 0; p < PIECES; p++) {
            const Piece piece = pieces[(vector * PIECES + p) * WARP + lane_index()];
#pragma unroll
            for (int i = 0; i < PIECE_REALS; i++) points.at[p * PIECE_REALS + i] = piece.at[i];
        }
        return points;
    }
    __device__ void store(int vector, const Points& points) const {
#pragma unroll
        for (int p = 0; p < PIECES; p++) {
            Piece piece;
#pragma unroll
            for (int i = 0; i < PIECE_REALS; i++) piece.at[i] = points.at[p * PIECE_REALS + i];
            pieces[(vector * PIECES + p) * WARP + lane_index()] = piece;
        }
    }
};

// Most splits are low, and their frames are in shared memory.
struct Stack {
    Piece* low;
    Piece* high;
    int n_low;

    __device__ Frame operator[](int height) const {
        return {(height <= n_low ? low : high) + (i64)(height - 1) * FRAME_PIECES};
    }
};

// One row, one tree, one tile of points and one of values. A warp's lanes differ only in the row.
struct Walk {
    const Split* splits;
    const Chances* chances;  // of the tile of points
    const Real* values;  // of the tile of values
    const u16* ranks;  // of the tree
    const Real* lift_factors;
    const u64* cells;  // of the row
    u64* sums;  // of the row and the tile of values
    Stack stack;
    u32 n_point_tiles, leaf_stride, n_rows, n_features;
    i64 value_stride;
    int n_values;  // of this tile

    __device__ Chances chances_of(int split) const {
        return chances[(u64)(u32)split * n_point_tiles];
    }

    __device__ Real leaf_value(int link, int value) const {
        return values[(u64)(u32)~link * leaf_stride + value];
    }

    __device__ int find_case(const Split& split) const {
        u64 key = cells[(u64)(u32)split.feature * n_rows];
        const int flags = split.height_and_flags;
        if (flags & RANKED && key != MISSING_KEY)
            key = ranks[key] == MISSING_CODE ? MISSING_KEY : key_of<u64>(__double_as_longlong(ranks[key]), {'f', 64});
        const bool is_right = key + (flags & MISSING_LEFT) > split.limit;
        const bool has_strayed =
            split.previous >= 0 && stack[split.previous >> 1].row_case() != (split.previous & 1);
        return has_strayed ? STRAYED : is_right != bool(flags & REVERSED);
    }

    __device__ void add(int feature, int other, int value, Real amount) const {
        const u64 cell = INTERACTIONS ? (u64)(u32)feature * n_features + other : (u32)feature;
        if (value < n_values && amount != 0)
            atomicAdd(sums + value * value_stride + cell * n_rows, (u64)llrint(amount));
    }
};

// The chance of an edge is offset + slope * doubt.
struct Line {
    Real offset, slope;
};

__device__ inline Line line_of(const Four& shares, int row_case, int side) {
    const Real slope = row_case == FIRST ? shares.at[0] : row_case == SECOND ? shares.at[1] : 0;
    const Real share = side == SECOND ? shares.at[2] : shares.at[3];
    return {row_case == STRAYED ? share : Real(row_case == side), side == SECOND ? slope : -slope};
}

// Take `reach` down one edge of a split.
__device__ inline void descend(const Walk& walk, const Frame& frame, const Chances& chances,
                               int row_case, int side, Points& reach) {
    const Line line = line_of(chances.shares, row_case, side);
    Points lift;
#pragma unroll
    for (int i = 0; i < POINTS; i++) {
        const Real doubt = chances.doubt.at[i], chance = fma(line.slope, doubt, line.offset);
        reach.at[i] *= chance;
        if (!INTERACTIONS) continue;
        lift.at[i] = chance > 0 ? -line.slope * doubt / chance * doubt * walk.lift_factors[i] : 0;
    }
    if (INTERACTIONS) frame.store(LIFT, lift);
}

// Add a split's terms to the sums, and turn its second child's `means` into its own.
__device__ inline void finish(const Walk& walk, const Split& split, const Chances& chances,
                              int row_case, const Points& reach, Points (&means)[WIDTH]) {
    const Line line = line_of(chances.shares, row_case, SECOND);
    Points terms[WIDTH];
#pragma unroll
    for (int value = 0; value < WIDTH; value++) {
        Points first;
        if (split.first >= 0) {
            first = walk.stack[height_of(split)].load(FIRST_MEANS + value);
        } else {
            const Real leaf = walk.leaf_value(split.first, value);
#pragma unroll
            for (int i = 0; i < POINTS; i++) first.at[i] = leaf;
        }
        Real sum = 0;
#pragma unroll
        for (int i = 0; i < POINTS; i++) {
            const Real doubt = chances.doubt.at[i], gap = means[value].at[i] - first.at[i];
            const Real weight = reach.at[i] * doubt * doubt;
            sum = fma(weight, gap, sum);
            terms[value].at[i] = weight * gap;
            // From the gap, a run of equal leaves would add the same rounding error at each split.
            const Real chance = fma(line.slope, doubt, line.offset);
            means[value].at[i] = fma(chance, means[value].at[i], (1 - chance) * first.at[i]);
        }
        walk.add(split.feature, split.feature, value, -line.slope * sum);
    }

    for (int edge = split.parent; INTERACTIONS && edge >= 0;) {
        const Split earlier = walk.splits[edge >> 1];
        edge = earlier.parent;
        if (earlier.feature == split.feature) continue;
        const Points lift = walk.stack[height_of(earlier)].load(LIFT);
#pragma unroll
        for (int value = 0; value < WIDTH; value++) {
            Real sum = 0;
#pragma unroll
            for (int i = 0; i < POINTS; i++) sum = fma(terms[value].at[i], lift.at[i], sum);
            walk.add(split.feature, earlier.feature, value, -line.slope * sum);
        }
    }
}

// Depth first. No branch depends on the row, so a warp reads each split once for all its lanes.
__device__ inline void walk_tree(const Walk& walk, int link, Points reach) {
    while (true) {
        Split split = walk.splits[link];
        Chances chances = walk.chances_of(link);
        int row_case = walk.find_case(split);
        if (split.second >= 0) {
            const Frame frame = walk.stack[height_of(split)];
            frame.row_case() = row_case;
            frame.store(REACH, reach);
            descend(walk, frame, chances, row_case, split.first >= 0 ? FIRST : SECOND, reach);
            link = split.first >= 0 ? split.first : split.second;
            continue;
        }

        Points means[WIDTH];
#pragma unroll
        for (int value = 0; value < WIDTH; value++) {
            const Real leaf = walk.leaf_value(split.second, value);
#pragma unroll
            for (int i = 0; i < POINTS; i++) means[value].at[i] = leaf;
        }
        Frame frame;
        for (int side = SECOND; side == SECOND;) {
            finish(walk, split, chances, row_case, reach, means);
            const int edge = split.parent;
            if (edge < 0) return;
            side = edge & 1;
            split = walk.splits[edge >> 1];
            chances = walk.chances_of(edge >> 1);
            frame = walk.stack[height_of(split)];
            row_case = frame.row_case();
            reach = frame.load(REACH);
        }
#pragma unroll
        for (int value = 0; value < WIDTH; value++) frame.store(FIRST_MEANS + value, means[value]);
        descend(walk, frame, chances, row_case, SECOND, reach);
        link = split.second;
    }
}

// Add up what each split gives its column, for each row.
//
// Threads  Any number of blocks. Each takes task after task from *n_taken, which starts at 0. The
//          tasks count through (tree, tile of points, tile of values, THREADS rows).
// Reads    cells    (n_features, n_rows)
// Writes   sums     (n_values, n_features, n_rows), added to. With INTERACTIONS the features come
//                   twice: SHAP values are on the diagonal, and a pair is the mean of its sides.
//          scratch  `n_frames` frames for each warp of the grid, of which the low ones are unused
// Shared   `n_low` frames for each warp.
// Holds    The sums are integers, so the order of the tasks cannot change them.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
walk_paths(Forest forest, const u64* __restrict__ cells, u64* sums, u8* scratch, int* n_taken,
           i64 first_task, int n_tasks, int n_rows, int n_features, int n_values, int n_frames,
           int n_low) {
    __shared__ int taken;
    Walk walk;
    walk.splits = forest.splits;
    walk.stack = {(Piece*)dynamic_shared + warp_in_block() * n_low * FRAME_PIECES,
                  (Piece*)scratch + (i64)warp_in_grid() * n_frames * FRAME_PIECES, n_low};
    walk.n_point_tiles = forest.n_point_tiles;
    walk.leaf_stride = forest.n_value_tiles * WIDTH;
    walk.n_rows = n_rows;
    walk.n_features = n_features;
    walk.value_stride = (i64)n_rows * n_features * (INTERACTIONS ? n_features : 1);
    const int n_row_tiles = (n_rows + THREADS - 1) / THREADS;

    while (true) {
        __syncthreads();  // every thread has read the last task
        if (threadIdx.x == 0) taken = atomicAdd(n_taken, 1);
        __syncthreads();
        if (taken >= n_tasks) return;
        i64 task = first_task + taken;
        const int row = task % n_row_tiles * THREADS + threadIdx.x;
        task /= n_row_tiles;
        const int first_value = task % forest.n_value_tiles * WIDTH;
        task /= forest.n_value_tiles;
        const int point_tile = task % forest.n_point_tiles, tree = task / forest.n_point_tiles;
        const int root = forest.roots[tree];
        if (row >= n_rows || root < 0) continue;

        walk.chances = (const Chances*)forest.chances + point_tile;
        walk.values = forest.values + first_value;
        walk.ranks = forest.level_ranks + tree * forest.n_levels;
        walk.lift_factors = forest.lift_factors + point_tile * POINTS;
        walk.cells = cells + row;
        walk.sums = sums + first_value * walk.value_stride + row;
        walk.n_values = WIDTH == 1 ? 1 : n_values - first_value;
        walk_tree(walk, root, ((const Points*)forest.root_reach)[point_tile]);
    }
}

// Turn the sums into SHAP values or interaction values.
//
// Threads  A thread per cell of the result.
// Reads    sums     as `walk_paths` leaves them
//          sources  (n_entries,) the value that each entry of the last axis is a multiple of
// Writes   result   (n_rows, n_features, n_entries), with INTERACTIONS the features twice
extern "C" __global__ void read_sums(const i64* sums, const int* sources, const double* factors,
                                     double* result, int n_rows, int n_features, int n_entries) {
    const i64 n_cells = (i64)n_features * (INTERACTIONS ? n_features : 1), index = thread_in_grid();
    const i64 entry = index % n_entries, cell = index / n_entries % n_cells;
    const i64 row = index / n_entries / n_cells;
    if (row >= n_rows) return;
    const i64* own = sums + sources[entry] * n_cells * n_rows + row;
    double sum = own[cell * n_rows];
    if (INTERACTIONS) {
        const i64 j = cell / n_features;
        auto pair = [&](i64 k) {
            return (own[(j * n_features + k) * n_rows] + own[(k * n_features + j) * n_rows]) / 2.0;
        };
        if (cell % n_features != j) sum = pair(cell % n_features);
        else for (i64 k = 0; k < n_features; k++) sum -= k == j ? 0 : pair(k);
    }
    result[index] = sum * factors[entry];
}
