// Split the nodes that one warp can manage alone: stage, count, search, zoom and partition.
//
// Threads  A block of one warp per node, since nodes differ too much in size to share a block.
constexpr int BLOCK_WARPS = 1;
#include "partition.cuh"

// The best cut among the node's current draws.
__device__ inline Cut search_draws(const Batch& batch, const Node& node, const Span& span, const Scale& scale) {
    const int n_draws = draws_of(batch, node);
    Cut cut = no_cut();
    Window firsts = {};  // lane j has the first window of a tile's draw j
    // Each step searches a draw, and the steps past the last draw zoom in on the winner.
    for (int step = 0; step < n_draws || cut.shift > 0; ++step) {
        const bool zoom = step >= n_draws;
        Window window = zoomed(cut);
        if (!zoom) {
            const int lane = step % DRAW_TILE;
            if (lane == 0) firsts = first_window(batch, node, step + lane_index(), stage_codes(batch, node, span, step));
            window.first = __shfl_sync(ALL_LANES, firsts.first, lane);
            window = window_from(window.first, __shfl_sync(ALL_LANES, firsts.shift, lane));
            if (is_empty(window)) continue;
        }
        const int draw = zoom ? cut.draw : step;
        SpanHistogram histogram(batch, span, scale, draw, window);
        search_histogram(batch, node, scale, histogram, window, draw, zoom, cut);
    }
    return cut;
}

extern "C" __global__ void __launch_bounds__(WARP, MEDIUM_BLOCKS) split_medium_nodes(
    Batch batch, const Node* nodes, Queues next) {
    Node node = nodes[blockIdx.x];
    const Span span = span_of(batch, node, 0, node.n_rows);
    const Scale scale(node, measure_span(batch, span));
    if (is_pure(scale.extremes)) return make_leaf(batch, node);
    rescale_targets(batch, span, scale);
    Cut cut;
    while (!is_valid(cut = search_draws(batch, node, span, scale))) {
        node = redrawn(batch, node);
        if (!may_split(batch, node)) return make_leaf(batch, node);
    }
    finish_split(batch, next, node, cut, partition_rows(batch, node, span, cut, 0, 0));
}
