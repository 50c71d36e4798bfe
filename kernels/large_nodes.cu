// Split the nodes that many warps share. These are the steps of a medium node, with a launch
// wherever one needs the results of all the node's chunks.
//
// Threads  A warp per chunk or per node, BLOCK_WARPS in a block.
constexpr int BLOCK_WARPS = 4;
#include "partition.cuh"

// What a node's chunks tell each other.
struct Progress {
    Cut cut;
    Extremes extremes;
    Parts parts;
    int n_right;
};

// A level's large nodes. The last three arrays start as zeros.
struct Level {
    const Node* nodes;
    const Chunk* chunks;
    int n_nodes;
    int n_chunks;
    Progress* progress;  // (n_nodes,)
    u32* ranges;         // (n_nodes, n_draws, 2) the halves of a CodeRange
    u64* histograms;     // (n_nodes, n_draws + N_ZOOMS) NodeHistograms
};

// A node, with the rows of one of its chunks.
struct Share {
    int index;
    Node node;
    Span span;
    Progress& progress;

    __device__ Share(const Batch& batch, const Level& level, Chunk chunk)
        : index(chunk.node), node(level.nodes[index]),
          span(span_of(batch, node, chunk.offset, min(batch.chunk_rows, node.n_rows - chunk.offset))),
          progress(level.progress[index]) {}

    __device__ u32* range(const Batch& batch, const Level& level, int draw) const {
        return level.ranges + 2 * ((i64)index * batch.n_draws + draw);
    }

    // Zoom 0 has a window and a histogram for each draw; zooms 1 to N_ZOOMS have one each.
    __device__ Window window(const Batch& batch, const Level& level, const Cut& cut, int draw, int zoom) const {
        if (zoom) return zoomed(cut);
        const u32* halves = range(batch, level, draw);
        return first_window(batch, node, draw, {halves[0] | halves[1]});
    }

    __device__ NodeHistogram histogram(const Batch& batch, const Level& level, int draw, int zoom) const {
        const int place = zoom ? batch.n_draws + zoom - 1 : draw;
        return NodeHistogram(batch, level.histograms, (i64)index * (batch.n_draws + N_ZOOMS) + place);
    }
};

extern "C" __global__ void __launch_bounds__(BLOCK_WARPS * WARP) stage_chunks(Batch batch, Level level) {
    if (warp_in_grid() >= level.n_chunks) return;
    const Share share(batch, level, level.chunks[warp_in_grid()]);
    const Extremes extremes = measure_span(batch, share.span);
    if (lane_index() == 0) widen_atomically(share.progress.extremes, extremes);
    const int n_draws = draws_of(batch, share.node);
    for (int first = 0; first < n_draws; first += DRAW_TILE) {
        const CodeRange range = stage_codes(batch, share.node, share.span, first);
        if (lane_index() < min(DRAW_TILE, n_draws - first)) {
            u32* halves = share.range(batch, level, first + lane_index());
            atomicMax(halves, range.halves - range.end());
            atomicMax(halves + 1, range.end());
        }
    }
}

// Only regression needs this step.
extern "C" __global__ void __launch_bounds__(BLOCK_WARPS * WARP) rescale_chunks(Batch batch, Level level) {
    if (warp_in_grid() >= level.n_chunks) return;
    const Share share(batch, level, level.chunks[warp_in_grid()]);
    rescale_targets(batch, share.span, Scale(share.node, share.progress.extremes));
}

// Threads  At zoom 0, a warp per chunk and draw; neighbours share a chunk, whose rows stay cached.
extern "C" __global__ void __launch_bounds__(BLOCK_WARPS * WARP) count_chunks(Batch batch, Level level, int zoom) {
    const int n_draws = zoom ? 1 : batch.n_draws;
    if (warp_in_grid() / n_draws >= level.n_chunks) return;
    const Share share(batch, level, level.chunks[warp_in_grid() / n_draws]);
    const Scale scale(share.node, share.progress.extremes);
    const Cut& cut = share.progress.cut;
    if (is_pure(scale.extremes) || (zoom && cut.shift == 0)) return;
    const int draw = zoom ? cut.draw : warp_in_grid() % n_draws;
    const Window window = share.window(batch, level, cut, draw, zoom);
    if (is_empty(window)) return;

    SpanHistogram part(batch, share.span, scale, draw, window);
    NodeHistogram whole = share.histogram(batch, level, draw, zoom);
    const PlaneRange planes = planes_of(scale);
    for (int index = planes.first; index <= planes.last; ++index) whole.add(index, part.plane(index));
    if (COUNTS_ROWS) whole.add(whole.row_plane, part.row_counts());
}

extern "C" __global__ void __launch_bounds__(BLOCK_WARPS * WARP, 1) choose_cuts(Batch batch, Level level, int zoom) {
    if (warp_in_grid() >= level.n_nodes) return;
    const Share share(batch, level, {warp_in_grid(), 0});
    const Scale scale(share.node, share.progress.extremes);
    Cut cut = zoom ? share.progress.cut : no_cut();
    const int n_steps = is_pure(scale.extremes) ? 0 : zoom ? cut.shift > 0 : batch.n_draws;
    for (int step = 0; step < n_steps; ++step) {
        const int draw = zoom ? cut.draw : step;
        const Window window = share.window(batch, level, cut, draw, zoom);
        if (is_empty(window)) continue;
        NodeHistogram histogram = share.histogram(batch, level, draw, zoom);
        search_histogram(batch, share.node, scale, histogram, window, draw, zoom, cut);
    }
    __syncwarp();  // every lane has read the old cut
    if (lane_index() == 0) share.progress.cut = cut;
}

extern "C" __global__ void __launch_bounds__(BLOCK_WARPS * WARP) partition_chunks(Batch batch, Level level) {
    if (warp_in_grid() >= level.n_chunks) return;
    const Share share(batch, level, level.chunks[warp_in_grid()]);
    Progress& progress = share.progress;
    const Cut cut = progress.cut;
    if (!is_valid(cut)) return;
    const int n_left = count_left(batch, share.span, cut);
    const int left_offset = reserve((int*)&progress.parts.n_left, n_left);
    const int right_offset = reserve(&progress.n_right, share.span.n_rows - n_left);
    const Parts parts = partition_rows(batch, share.node, share.span, cut, left_offset, right_offset);
    if (lane_index() == 0) {
        atomicMax(&progress.parts.left_code, parts.left_code);
        atomicMax(&progress.parts.inverted_right, parts.inverted_right);
    }
}

extern "C" __global__ void __launch_bounds__(BLOCK_WARPS * WARP) finish_large_nodes(Batch batch, Level level, Queues next) {
    if (warp_in_grid() >= level.n_nodes) return;
    const Node node = level.nodes[warp_in_grid()];
    const Progress progress = level.progress[warp_in_grid()];
    if (is_pure(progress.extremes)) return make_leaf(batch, node);
    if (!is_valid(progress.cut)) return enqueue(batch, next, redrawn(batch, node));
    finish_split(batch, next, node, progress.cut, progress.parts);
}
