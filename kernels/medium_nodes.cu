// Split the nodes that one warp can manage alone: stage, count, search, zoom and partition.
//
// Threads  A block of one warp per node, since nodes differ too much in size to share a block.
// Shared   A SpanHistogram.
#include "partition.cuh"

extern "C" __global__ void __launch_bounds__(WARP, MEDIUM_BLOCKS) split_medium_nodes(
    Batch batch, const Node* nodes, Queues next) {
    const Node node = nodes[blockIdx.x];
    const Span span = span_of(batch, node, 0, node.n_rows);
    const TargetRange targets = measure_targets(batch, span);
    if (targets.is_pure()) return make_leaf(batch, node);
    rescale_targets(batch, span, targets);

    // Each step searches a draw, and the steps past the last draw zoom in on the winner.
    const int n_draws = draws_of(batch, node);
    Cut cut = no_cut();
    CodeRange ranges;
    for (int step = 0; step < n_draws || cut.shift > 0; ++step) {
        const bool zoom = step >= n_draws;
        Window window = zoomed(cut);
        if (!zoom) {
            if (step % DRAW_TILE == 0) ranges = stage_codes(batch, node, span, step);
            const CodeRange range = {__shfl_sync(ALL_LANES, ranges.least, step % DRAW_TILE),
                                     __shfl_sync(ALL_LANES, ranges.end, step % DRAW_TILE)};
            if (range.end == 0) continue;
            window = window_over(range);
        }
        const int draw = zoom ? cut.draw : step;
        SpanHistogram histogram(batch, span, draw, window);
        search_histogram(batch, histogram, window, draw, zoom, targets, cut);
    }

    if (!is_valid(cut)) return enqueue(batch, next, redrawn(batch, node));
    finish_split(batch, next, node, cut, partition_rows(batch, node, span, cut, 0, 0));
}
