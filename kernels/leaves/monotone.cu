// Hold leaves to monotonic constraints, and remove the splits that this leaves idle.
// The twin is `constrain` in gpuforest/_model/monotone.py.
#include "common.cuh"

// The arrays of `Trees`. A classifier has two classes, and regression no leaf_class.
struct Grown {
    const i64* split_starts;
    const i64* share_starts;
    const int* root;
    const int* feature;
    const double* threshold;
    const int* children;
    const int* leaf_rows;
    const double* leaf_weight;
    const double* leaf_mean;
    const int* leaf_class;
    const double* shares;
};

// A split or a leaf. `low` and `high` are first its bounds, and then the range of its leaves.
struct Summary {
    double mean;
    double weight;
    double low;
    double high;
    i64 n_rows;
};

// A tree's summaries lie in the order of its nodes from left to right: leaf, split, leaf, ...
__device__ inline Summary& summary_of(const Grown& trees, Summary* all, int tree, int link) {
    return all[2 * trees.split_starts[tree] + tree + (link < 0 ? 2 * ~link : 2 * link + 1)];
}

__device__ inline double held(double value, const Summary& node) { return fmin(fmax(value, node.low), node.high); }

// Threads  A block per tree. Its threads stride over the splits of one depth at a time.
// Writes   summaries  (n_splits + n_leaves,)
//          kept       (n_splits + 1,) from its second entry on: whether a split's leaves differ
// Scratch  order, depth_ends  (n_splits,) each
extern "C" __global__ void __launch_bounds__(512) hold_leaves(
    Grown trees, const i8* directions, Summary* summaries, int* order, int* depth_ends, int* kept) {
    __shared__ int n_listed;
    const int tree = blockIdx.x;
    const i64 first = trees.split_starts[tree];
    const int n_splits = trees.split_starts[tree + 1] - first;
    const auto node = [&](int link) -> Summary& { return summary_of(trees, summaries, tree, link); };
    const auto child = [&](int split, int side) { return trees.children[2 * (first + split) + side]; };
    const double INFINITE = __longlong_as_double(0x7ffll << 52);
    order += first, depth_ends += first;

    for (int j = threadIdx.x; j <= n_splits; j += blockDim.x) {
        const i64 leaf = first + tree + j;
        double value = trees.leaf_class ? trees.leaf_class[leaf] : trees.leaf_mean[leaf];
        if (trees.leaf_class && value < 0) value = trees.shares[2 * (trees.share_starts[tree] + ~(int)value) + 1];
        node(~j) = {value, trees.leaf_weight[leaf], value, value, trees.leaf_rows[leaf]};
    }
    if (threadIdx.x == 0 && n_splits) order[0] = trees.root[tree], n_listed = 1;
    __syncthreads();

    int n_depths = 0;
    for (int begin = 0, end = n_splits > 0; begin < end; ++n_depths) {
        for (int i = begin + threadIdx.x; i < end; i += blockDim.x)
            for (int side = 0; side < 2; ++side)
                if (const int link = child(order[i], side); link >= 0) order[atomicAdd(&n_listed, 1)] = link;
        if (threadIdx.x == 0) depth_ends[n_depths] = end;
        __syncthreads();  // the next depth is complete
        begin = end, end = n_listed;
        __syncthreads();  // every thread has read its size
    }
    const auto each_split = [&](bool upwards, auto step) {
        for (int turn = 0; turn < n_depths; ++turn) {
            const int depth = upwards ? n_depths - 1 - turn : turn;
            for (int i = (depth ? depth_ends[depth - 1] : 0) + threadIdx.x; i < depth_ends[depth]; i += blockDim.x)
                step(order[i], node(order[i]), node(child(order[i], 0)), node(child(order[i], 1)));
            __syncthreads();
        }
    };

    each_split(true, [&](int, Summary& own, const Summary& left, const Summary& right) {
        const double weight = left.weight + right.weight;
        const double mean = left.mean + (right.mean - left.mean) * (right.weight / weight);
        own = {mean, weight, -INFINITE, INFINITE, left.n_rows + right.n_rows};
    });
    each_split(false, [&](int split, const Summary& own, Summary& left, Summary& right) {
        const int sign = trees.threshold[first + split] < INFINITE ? directions[trees.feature[first + split]] : 0;
        const double middle = (held(left.mean, own) + held(right.mean, own)) * 0.5;
        const auto bound = [&](Summary& side, int link, int rank) {  // `rank` is 1 on the high side
            side.low = rank > 0 ? middle : own.low, side.high = rank < 0 ? middle : own.high;
            if (link < 0) side.low = side.high = held(side.mean, side);
        };
        bound(left, child(split, 0), -sign), bound(right, child(split, 1), sign);
    });
    each_split(true, [&](int split, Summary& own, const Summary& left, const Summary& right) {
        own.low = fmin(left.low, right.low), own.high = fmax(left.high, right.high);
        kept[first + split + 1] = own.low < own.high;
    });
}

// The trees that are left.
struct Kept {
    int* sources;  // (n_splits,) each split's number among the grown ones
    int* root;
    int* children;
    int* leaf_rows;
    double* leaf_weight;
    double* values;
    int* mixed;  // (n_leaves + 1,) from its second entry on: whether a value lies between 0 and 1
};

// Threads  A block per tree.
// Reads    kept_before  the running total of `kept`
extern "C" __global__ void __launch_bounds__(512) keep_splits(Grown trees, Summary* summaries, const int* kept_before, Kept out) {
    const int tree = blockIdx.x;
    const i64 first = trees.split_starts[tree];
    const int* before = kept_before + first;
    const auto is_kept = [&](int link) { return link >= 0 && before[link + 1] > before[link]; };
    // A node that is not kept becomes the leaf of this number, which lies next to its split.
    const auto relink = [&](int link, int leaf) {
        if (is_kept(link)) return before[link] - before[0];
        const Summary node = summary_of(trees, summaries, tree, link);
        const i64 place = (i64)before[0] + tree + leaf;
        out.leaf_rows[place] = node.n_rows, out.leaf_weight[place] = node.weight, out.values[place] = node.low;
        out.mixed[place + 1] = node.low > 0 && node.low < 1;
        return ~leaf;
    };
    if (threadIdx.x == 0) out.root[tree] = relink(trees.root[tree], 0);
    for (int split = threadIdx.x; split < trees.split_starts[tree + 1] - first; split += blockDim.x) {
        if (!is_kept(split)) continue;
        out.sources[before[split]] = first + split;
        for (int side = 0; side < 2; ++side)
            out.children[2ll * before[split] + side] = relink(trees.children[2 * (first + split) + side], before[split] - before[0] + side);
    }
}

// Give each leaf a class, or a row of shares.
//
// Threads  A block per tree.
// Reads    mixed_before  the running total of Kept::mixed
extern "C" __global__ void __launch_bounds__(512) share_leaves(
    const i64* leaf_starts, const double* values, const int* mixed_before, int* leaf_class, double* shares) {
    const i64 first = leaf_starts[blockIdx.x];
    for (i64 leaf = first + threadIdx.x; leaf < leaf_starts[blockIdx.x + 1]; leaf += blockDim.x) {
        const i64 row = mixed_before[leaf];
        const bool is_mixed = mixed_before[leaf + 1] > row;
        leaf_class[leaf] = is_mixed ? ~(int)(row - mixed_before[first]) : (int)values[leaf];
        if (is_mixed) shares[2 * row] = 1 - values[leaf], shares[2 * row + 1] = values[leaf];
    }
}
