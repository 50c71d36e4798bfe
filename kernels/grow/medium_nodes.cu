// Split the nodes that one warp can manage alone: stage, count, search, zoom and partition.
//
// A warp goes on with the larger child, and with the smaller too if it has at most `kept_rows`. It
// leaves the others to the next launch, so each launch halves the largest node that waits.
//
// Threads  A block of one warp per node, since nodes differ too much in size to share a block.
constexpr int BLOCK_WARPS = 1;
#include "grow/partition.cuh"

// The best cut among the node's current candidates.
__device__ inline Cut search_candidates(const Batch& batch, const Node& node, const Span& span, const Scale& scale) {
    const int n_candidates = count_candidates(batch, node);
    Cut cut = no_cut();
    Window firsts = {};  // lane j has the first window of a tile's candidate j
    int lane = batch.tile_candidates;
    // Each step searches a candidate, and the steps past the last candidate zoom in on the winner.
    for (int step = 0; step < n_candidates || cut.shift > 0; ++step, ++lane) {
        const bool zoom = step >= n_candidates;
        Window window = zoomed(cut);
        if (!zoom) {
            if (lane == batch.tile_candidates) {
                firsts = first_window(batch, node, step + lane_index(), stage_codes(batch, node, span, step));
                lane = 0;
            }
            window.first = __shfl_sync(ALL_LANES, firsts.first, lane);
            window = window_from(window.first, __shfl_sync(ALL_LANES, firsts.shift, lane));
            if (is_empty(window)) continue;
        }
        const int candidate = zoom ? cut.candidate : step;
        SpanHistogram histogram(span, scale, candidate, window, zoom);  // its barriers follow the staging
        search_histogram(batch, node, scale, histogram, window, candidate, zoom, cut);
    }
    return cut;
}

constexpr int IS_LEAF = -1, HAS_NO_CUT = 0;

// Returns how many rows went left, or one of those two.
__device__ inline int split_node(const Batch& batch, const Node& node) {
    __shared__ uint4 chip_codes[MEDIUM_CODES / GROUP];
    Span span = span_of(batch, node, 0, node.n_rows);
    if (const i64 stride = (node.n_rows + GROUP - 1) & -GROUP; stride * batch.n_candidates <= MEDIUM_CODES)
        span.staged = (u16*)chip_codes, span.stride = stride;
    Scale scale(node, measure_span(batch, span));
    if (is_pure(scale.extremes)) return IS_LEAF;
    find_centre(batch, span.rows, span.n_rows, scale);
    rescale_targets(batch, span, scale);
    const Cut cut = search_candidates(batch, node, span, scale);
    if (!is_valid(cut)) return HAS_NO_CUT;
    if (gains_little(batch, node, cut.score, cut.whole, scale)) return IS_LEAF;
    const Parts parts = measure_cut(span, cut);
    record_split(batch, node, scale, cut, parts);
    partition_rows(batch, node, span, cut, 0, parts.n_left);
    return parts.n_left;
}

// A warp stops once it has searched `max_passes` times its first node's rows, which bounds its time.
extern "C" __global__ void __launch_bounds__(WARP, MEDIUM_BLOCKS) split_medium_nodes(
    Batch batch, const Node* nodes, Queues next, int kept_rows, int max_passes) {
    __shared__ Node pending[8];  // each has at least the rows of all above it, and all have 8,192 at most
    if (lane_index() == 0) pending[0] = nodes[blockIdx.x];
    int n_pending = 1, rows_allowed = max_passes * nodes[blockIdx.x].n_rows;
    while (n_pending > 0) {
        __syncwarp();  // the stack and the rows have been written
        const int n_left = split_node(batch, pending[--n_pending]);
        const Node node = pending[n_pending];
        __syncwarp();  // every lane has read it
        rows_allowed -= node.n_rows;
        if (n_left == IS_LEAF) make_leaf(batch, node);
        const int n_next = n_left == IS_LEAF ? 0 : n_left == HAS_NO_CUT ? 1 : 2;
#pragma unroll 1
        for (int smaller = 0; smaller < n_next; ++smaller) {
            const int side = (2 * n_left < node.n_rows) != smaller;
            const Node child = n_left == HAS_NO_CUT ? redrawn(batch, node) : child_of(node, side, n_left, 1 - node.buffer);
            const bool is_medium = child.n_rows > SMALL_NODE && may_split(batch, child);
            if (is_medium && rows_allowed > 0 && (!smaller || child.n_rows <= kept_rows)) {
                if (lane_index() == 0) pending[n_pending] = child;
                ++n_pending;
            } else {
                enqueue(batch, next, child);
            }
        }
    }
}
