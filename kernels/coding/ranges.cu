// Divides sorted columns into ranges of values, one for each code.
// See docs/internals/specification.md.
// Macros: Key, GAP_SHIFT, MASS_SHIFT.
//
// Two lists are compacted in turn: the distinct values, then those that open a code. Each time a
// warp counts in its tile of a column, the launcher takes running totals, and the warp writes.
#include "common.cuh"
#include "values.cuh"

constexpr int N_GAP_CLASSES = 1 << (63 - GAP_SHIFT);

struct ColumnPlan {
    int n_distinct;
    int mass;
    int narrowest;  // gaps of this class or above are edges
    u64 scale;      // from twice a mass to a part of the column
};

// A group of columns. Arrays are (n_columns, n_rows), and tiles cover each column's rows.
struct Columns {
    Format format;
    int n_columns;
    int n_rows;
    int tile_size;  // a multiple of WARP
    int n_tiles;
    int mass_cap;
    const Key* sorted;
    Key* distinct;
    int* mass_before;  // of each distinct value
    ColumnPlan* plans;
};

// A warp's tile. Its column is past the last one for spare warps.
struct WarpTile {
    int column, start, end;
    int base;  // the column's first cell

    __device__ WarpTile(const Columns& group) {
        column = warp_in_grid() / group.n_tiles;
        start = warp_in_grid() % group.n_tiles * group.tile_size;
        end = min(start + group.tile_size, group.n_rows);
        base = min(column, group.n_columns) * group.n_rows;
    }

    // What the column's earlier tiles counted, from running totals whose tiles begin at `offset`.
    __device__ int before(const int* totals, int offset, int n_tiles) const {
        int first = offset + column * n_tiles, own = offset + warp_in_grid();
        return (u32)(own ? totals[own - 1] : 0) - (first ? totals[first - 1] : 0);
    }
};

struct RowRole {
    Key key;
    bool is_first;  // of the rows with its value
    bool has_mass;  // it is among the first `mass_cap` of them
};

__device__ inline RowRole role_of(const Columns& group, const WarpTile& tile, int row) {
    if (row >= tile.end) return {0, false, false};
    const Key* sorted = group.sorted + tile.base;
    Key key = sorted[row], previous = sorted[max(row - 1, 0)];
    Key earlier = sorted[max(row - group.mass_cap, 0)];
    bool present = !is_missing(key, group.format);
    return {key, present && (row == 0 || previous != key),
            present && (row < group.mass_cap || earlier != key)};
}

// `counts` is (2, n_columns, n_tiles): distinct values, then mass.
extern "C" __global__ void count_distinct(Columns group, int* counts) {
    WarpTile tile(group);
    if (tile.column >= group.n_columns) return;
    u32 n_distinct = 0, mass = 0;
#pragma unroll 4
    for (int row = tile.start + lane_index(); row < tile.end; row += WARP) {
        RowRole role = role_of(group, tile, row);
        n_distinct += role.is_first;
        mass += role.has_mass;
    }
    n_distinct = warp_sum(n_distinct);
    mass = warp_sum(mass);
    if (lane_index() == 0) {
        counts[warp_in_grid()] = n_distinct;
        counts[group.n_columns * group.n_tiles + warp_in_grid()] = mass;
    }
}

// Fills `distinct` and `mass_before`, and plans an edge at every gap.
extern "C" __global__ void list_distinct(Columns group, const int* totals) {
    WarpTile tile(group);
    if (tile.column >= group.n_columns) return;
    int n_distinct = tile.before(totals, 0, group.n_tiles);
    int mass = tile.before(totals, group.n_columns * group.n_tiles, group.n_tiles);
    for (int row = tile.start; row < tile.end; row += WARP) {
        RowRole role = role_of(group, tile, row + lane_index());
        u32 first_lanes = __ballot_sync(ALL_LANES, role.is_first);
        u32 mass_lanes = __ballot_sync(ALL_LANES, role.has_mass);
        if (role.is_first) {
            int cell = tile.base + n_distinct + lanes_before(first_lanes);
            group.distinct[cell] = role.key;
            group.mass_before[cell] = mass + lanes_before(mass_lanes);
        }
        n_distinct += __popc(first_lanes);
        mass += __popc(mass_lanes);
    }
    if (tile.end == group.n_rows && lane_index() == 0)
        group.plans[tile.column] = {n_distinct, mass, 0, 0};
}

__device__ inline int gap_class(Key below, Key above, Format format) {
    double gap = format.kind == 'f' ? widen_float(bits_of(above, format), format) -
                                          widen_float(bits_of(below, format), format)
                                    : (double)(above - below);
    return __double_as_longlong(gap) >> GAP_SHIFT;
}

// Adds to the zeroed `gap_counts`, (n_columns, N_GAP_CLASSES), for columns with too many values.
// The grid is (n_columns, any).
extern "C" __global__ void count_gaps(Columns group, int n_codes, int* gap_counts) {
    __shared__ int counts[N_GAP_CLASSES];
    int column = blockIdx.x, n_distinct = group.plans[column].n_distinct;
    if (n_distinct <= n_codes) return;
    for (int size = threadIdx.x; size < N_GAP_CLASSES; size += blockDim.x) counts[size] = 0;
    __syncthreads();
    const Key* distinct = group.distinct + column * group.n_rows;
    int stride = gridDim.y * blockDim.x;
    for (int i = blockIdx.y * blockDim.x + threadIdx.x + 1; i < n_distinct; i += stride)
        atomicAdd(&counts[gap_class(distinct[i - 1], distinct[i], group.format)], 1);
    __syncthreads();
    for (int size = threadIdx.x; size < N_GAP_CLASSES; size += blockDim.x)
        if (counts[size]) atomicAdd(&gap_counts[(i64)column * N_GAP_CLASSES + size], counts[size]);
}

// Divides the budget of a column with too many values. A block is one warp and owns a column. Each
// lane takes a run of classes, and lane 0 the widest.
extern "C" __global__ void plan_edges(
    Columns group, int n_codes, int gap_edges, const int* gap_counts) {
    ColumnPlan& plan = group.plans[blockIdx.x];
    if (plan.n_distinct <= n_codes) return;
    constexpr int RUN = N_GAP_CLASSES / WARP;
    const int* widest = gap_counts + (blockIdx.x + (i64)1) * N_GAP_CLASSES - 1 - lane_index() * RUN;
    int in_run = 0;
    for (int i = 0; i < RUN; ++i) in_run += widest[-i];
    int n_gaps = warp_running_sum(in_run) - in_run, n_classes = 0, n_edges = 0;
    for (int i = 0; i < RUN; ++i) {
        n_gaps += widest[-i];
        if (n_gaps <= gap_edges) ++n_classes, n_edges = n_gaps;
    }
    n_classes = warp_sum(n_classes);
    n_edges = warp_max(n_edges);
    if (lane_index() == 0) {
        plan.narrowest = N_GAP_CLASSES - n_classes;
        plan.scale = ((u64)(n_codes - n_edges) << MASS_SHIFT) / (2 * (u64)plan.mass);
    }
}

// Whether a column's distinct value `i` is the least of its code.
__device__ inline bool opens_code(const Columns& group, const ColumnPlan& plan, int base, int i) {
    if (i >= plan.n_distinct) return false;
    if (i == 0 || plan.narrowest == 0) return true;
    const Key* value = group.distinct + base + i;
    const int* mass = group.mass_before + base + i;
    auto part_of = [&](u32 from, u32 to) { return (from + to) * plan.scale >> MASS_SHIFT; };
    int mass_after = i + 1 < plan.n_distinct ? mass[1] : plan.mass;
    bool wide = gap_class(value[-1], value[0], group.format) >= plan.narrowest;
    return wide || part_of(mass[-1], mass[0]) != part_of(mass[0], mass_after);
}

// `counts` is (n_columns, n_tiles). Tiles now cover the distinct values.
extern "C" __global__ void count_codes(Columns group, int* counts) {
    WarpTile tile(group);
    if (tile.column >= group.n_columns) return;
    ColumnPlan plan = group.plans[tile.column];
    u32 count = 0;
    for (int i = tile.start + lane_index(); i < min(tile.end, plan.n_distinct); i += WARP)
        count += opens_code(group, plan, tile.base, i);
    count = warp_sum(count);
    if (lane_index() == 0) counts[warp_in_grid()] = count;
}

// Writes each code's least key, and its least and greatest value, into arrays of shape
// (n_columns, n_codes), and how many codes each column uses. `highs` may be null.
extern "C" __global__ void list_codes(
    Columns group, const int* totals, int n_codes, Key* low_keys, u8* lows, u8* highs,
    int* n_used) {
    WarpTile tile(group);
    if (tile.column >= group.n_columns) return;
    ColumnPlan plan = group.plans[tile.column];
    Format format = group.format;
    const Key* distinct = group.distinct + tile.base;
    int n_opened = tile.before(totals, 0, group.n_tiles);
    for (int start = tile.start; start < min(tile.end, plan.n_distinct); start += WARP) {
        int i = start + lane_index();
        bool opens = opens_code(group, plan, tile.base, i);
        u32 lanes = __ballot_sync(ALL_LANES, opens);
        int entry = tile.column * n_codes + n_opened + lanes_before(lanes) + opens - 1;
        if (opens) {
            low_keys[entry] = distinct[i];
            store_bits(lows, entry, bits_of(distinct[i], format), format);
        }
        if (highs && opens && i > 0)
            store_bits(highs, entry - 1, bits_of(distinct[i - 1], format), format);
        if (highs && i == plan.n_distinct - 1)
            store_bits(highs, entry, bits_of(distinct[i], format), format);
        n_opened += __popc(lanes);
    }
    if (tile.end == group.n_rows && lane_index() == 0) n_used[tile.column] = n_opened;
}
