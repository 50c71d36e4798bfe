// Make trees and rows ready for the walk of shap/walk.cu.

#include "shap/splits.cuh"

// Arrays of `Trees`, with the thresholds rounded down to the rows' 64-bit type.
struct Nodes {
    const i64* split_starts;
    const int* root;
    const int* feature;
    const u64* limit;  // its bits
    const u8* all_right;  // the type has no such value, and the limit is its greatest
    const u8* missing_left;
    const int* children;
    const double* leaf_weight;
    const int* level_starts;  // or null
};

// Find what each split needs to know of the path to it, and of the tree below it.
//
// Threads  A block per tree. Its threads stride over the splits of one depth at a time.
// Writes   splits, traces  (n_splits,)
//          roots           (n_trees,) links
//          most            (2,), which start at 0: the depth, and the distinct columns on a path
//          queue, ends     (n_splits,) scratch: a tree's splits by depth, and where each depth ends
// Holds    The order within a depth depends on the atomics, but no result does.
extern "C" __global__ void __launch_bounds__(512)
trace_paths(Nodes nodes, Format format, Split* splits, Trace* traces, int* roots, int* most,
            int* queue, int* ends) {
    __shared__ int n_queued;
    const int tree = blockIdx.x, first_split = nodes.split_starts[tree];
    const int first_leaf = first_split + tree;
    auto in_forest = [&](int link) { return link + (link < 0 ? -first_leaf : first_split); };
    const int root = in_forest(nodes.root[tree]);
    if (threadIdx.x == 0) roots[tree] = root;
    if (root < 0) return;
    queue += first_split;
    ends += first_split;
    if (threadIdx.x == 0) {  // the first depth is this thread's alone, so it needs no barrier
        queue[0] = root;
        splits[root].parent = NO_EDGE;
        n_queued = 1;
    }

    int depth = 0, n_splits = 0;
    for (int end = 1; n_splits < end; depth++) {
        for (int place = n_splits + threadIdx.x; place < end; place += blockDim.x) {
            const int link = queue[place], feature = nodes.feature[link];
            const int left = in_forest(nodes.children[2 * link]);
            const int right = in_forest(nodes.children[2 * link + 1]);
            const bool swapped = left >= 0 && right < 0;
            const bool wraps = format.kind == 'f' && nodes.missing_left[link];
            const int* starts = nodes.level_starts;
            Split& split = splits[link];
            split.limit = key_of(nodes.limit[link], format) + wraps;
            split.feature = feature;
            split.height_and_flags = MISSING_LEFT * wraps |
                                     REVERSED * (swapped != (bool)nodes.all_right[link]) |
                                     RANKED * (starts && starts[feature + 1] > starts[feature]);
            split.first = swapped ? right : left;
            split.second = swapped ? left : right;
            for (int side = 0; side < 2; side++) {
                const int child = side == swapped ? left : right;
                if (child < 0) continue;
                splits[child].parent = 2 * link + side;
                queue[atomicAdd(&n_queued, 1)] = child;
            }
        }
        if (threadIdx.x == 0) ends[depth] = end;
        __syncthreads();  // the next depth is complete
        n_splits = end;
        end = n_queued;
        __syncthreads();  // every thread has read its size
    }

    for (int link = first_split + threadIdx.x; link < first_split + n_splits; link += blockDim.x) {
        const int feature = splits[link].feature;
        int edge = splits[link].parent;
        while (edge != NO_EDGE && splits[edge >> 1].feature != feature)
            edge = splits[edge >> 1].parent;
        traces[link].previous = edge;
    }

    const double* leaf_weight = nodes.leaf_weight;
    auto weight = [&](int link) { return link < 0 ? leaf_weight[~link] : traces[link].weight; };
    auto height = [&](int link) { return link < 0 ? -1 : height_of(splits[link]); };
    auto start = [&](int of_depth) { return (of_depth ? ends[of_depth - 1] : 0) + threadIdx.x; };
    for (int at = depth - 1; at >= 0; at--) {
        for (int place = start(at); place < ends[at]; place += blockDim.x) {
            Split& split = splits[queue[place]];
            Trace& trace = traces[queue[place]];
            const double first = weight(split.first), second = weight(split.second);
            const double total = trace.weight = first + second;
            trace.first_share = total > 0 ? first / total : 0.5;
            trace.second_share = total > 0 ? second / total : 0.5;
            const int own_height = max(height(split.first), height(split.second)) + 1;
            split.height_and_flags |= own_height << FLAG_BITS;
        }
        __syncthreads();  // the depth above reads this one
    }

    int most_columns = 0;
    for (int at = 0; at < depth; at++) {
        for (int place = start(at); place < ends[at]; place += blockDim.x) {
            Split& split = splits[queue[place]];
            Trace& trace = traces[queue[place]];
            const int edge = trace.previous;
            trace.cover = 1;
            split.previous = NO_EDGE;
            if (edge != NO_EDGE) {
                const Trace& earlier = traces[edge >> 1];
                const double share = edge & 1 ? earlier.second_share : earlier.first_share;
                trace.cover = earlier.cover * share;
                split.previous = 2 * height(edge >> 1) + (edge & 1);
            }
            trace.n_columns = (at ? traces[split.parent >> 1].n_columns : 0) + (edge == NO_EDGE);
            most_columns = max(most_columns, trace.n_columns);
        }
        __syncthreads();  // the depth below reads this one
    }
    if (threadIdx.x == 0) atomicMax(most, depth);
    if (most_columns) atomicMax(most + 1, most_columns);
}

// Write rows column by column, as 64-bit keys. A level becomes its place in a tree's ranks.
//
// Threads  A thread per cell.
// Reads    X      (n_rows, n_features) float32, float64 or 64-bit integers
// Writes   cells  (n_features, n_rows)
//          *infinite, which starts at 0, rises to n_features - column for an infinite value
extern "C" __global__ void key_cells(const u8* X, Format format, const int* level_starts,
                                     u64* cells, int* infinite, int n_rows, int n_features) {
    const i64 index = thread_in_grid(), column = index / n_rows;
    if (column >= n_features) return;
    const u64 bits = load_bits<u64>(X, index % n_rows * n_features + column, format);
    u64 cell = key_of(bits, format);
    if (format.kind == 'f' && cell != MISSING_KEY) {
        if ((bits & (sign_bit<u64>(format) - 1)) == infinity_bits<u64>(format))
            atomicMax(infinite, n_features - (int)column);
        const double value = widen_float(bits, format);
        const int n_levels = level_starts ? level_starts[column + 1] - level_starts[column] : 0;
        if (!n_levels) cell = key_of<u64>(__double_as_longlong(value), {'f', 64});
        else if (value > -1 && value < n_levels) cell = level_starts[column] + (int)value;
        else cell = MISSING_KEY;
    }
    cells[index] = cell;
}
