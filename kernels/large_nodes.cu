// Split the nodes that many warps share. These are the steps of a medium node, with a launch
// wherever one needs the results of all the node's chunks.
//
// Threads  A warp per chunk or per node, any number of warps in a block.
#include "partition.cuh"

// What a node's chunks tell each other.
struct Progress {
    Cut cut;
    SharedRange targets;
    Parts parts;
    int n_right;
};

// A level's large nodes. The last three arrays start as zeros.
struct Level {
    const Node* nodes;
    const int* chunk_nodes;
    int n_nodes;
    int n_chunks;
    Progress* progress;  // (n_nodes,)
    u32* ranges;         // (n_nodes, n_draws, 2) MISSING_CODE - least, and end
    u64* histograms;     // (n_nodes, n_draws + N_ZOOMS) NodeHistograms
};

struct Chunk {
    int index;  // of the node
    Node node;
    Span span;

    __device__ Chunk(const Batch& batch, const Level& level, int chunk)
        : index(level.chunk_nodes[chunk]), node(level.nodes[index]) {
        const int offset = (chunk - node.first_chunk) * batch.chunk_rows;
        span = span_of(batch, node, offset, min(batch.chunk_rows, node.n_rows - offset));
    }
};

__device__ inline u32* range_cells(const Batch& batch, const Level& level, int index, int draw) {
    return level.ranges + 2 * ((i64)index * batch.n_draws + draw);
}

__device__ inline CodeRange code_range(const Batch& batch, const Level& level, int index, int draw) {
    const u32* cells = range_cells(batch, level, index, draw);
    return {MISSING_CODE - cells[0], cells[1]};
}

// Zoom 0 has a histogram for each draw; zooms 1 to N_ZOOMS have one each.
__device__ inline NodeHistogram histogram_of(
    const Batch& batch, const Level& level, int index, int draw, int zoom) {
    const int place = zoom ? batch.n_draws + zoom - 1 : draw;
    return NodeHistogram(batch, level.histograms, (i64)index * (batch.n_draws + N_ZOOMS) + place);
}

extern "C" __global__ void __launch_bounds__(128) stage_chunks(Batch batch, Level level) {
    if (warp_in_grid() >= level.n_chunks) return;
    const Chunk chunk(batch, level, warp_in_grid());
    const TargetRange targets = measure_targets(batch, chunk.span);
    if (lane_index() == 0) widen(level.progress[chunk.index].targets, targets);
    const int n_draws = draws_of(batch, chunk.node);
    for (int first = 0; first < n_draws; first += DRAW_TILE) {
        const CodeRange range = stage_codes(batch, chunk.node, chunk.span, first);
        if (lane_index() < min(DRAW_TILE, n_draws - first)) {
            u32* cells = range_cells(batch, level, chunk.index, first + lane_index());
            atomicMax(cells, MISSING_CODE - range.least);
            atomicMax(cells + 1, range.end);
        }
    }
}

// Only regression needs this step.
extern "C" __global__ void __launch_bounds__(128) rescale_chunks(Batch batch, Level level) {
    if (warp_in_grid() >= level.n_chunks) return;
    const Chunk chunk(batch, level, warp_in_grid());
    rescale_targets(batch, chunk.span, range_of(level.progress[chunk.index].targets));
}

// Threads  At zoom 0, a warp per chunk and draw; neighbours share a chunk, whose rows stay cached.
// Shared   A SpanHistogram for each warp.
extern "C" __global__ void __launch_bounds__(128) count_chunks(Batch batch, Level level, int zoom) {
    const int n_draws = zoom ? 1 : batch.n_draws;
    if (warp_in_grid() / n_draws >= level.n_chunks) return;
    const Chunk chunk(batch, level, warp_in_grid() / n_draws);
    const Progress& progress = level.progress[chunk.index];
    const TargetRange targets = range_of(progress.targets);
    const int draw = zoom ? progress.cut.draw : warp_in_grid() % n_draws;
    const CodeRange range = code_range(batch, level, chunk.index, draw);
    if (targets.is_pure() || range.end == 0 || (zoom && progress.cut.shift == 0)) return;

    SpanHistogram part(batch, chunk.span, draw, zoom ? zoomed(progress.cut) : window_over(range));
    NodeHistogram whole = histogram_of(batch, level, chunk.index, draw, zoom);
    const PlaneRange planes = planes_of(targets);
    for (int index = planes.first; index <= planes.last; ++index) whole.add(index, part.plane(index));
    if (batch.min_leaf_rows > 1) whole.add(whole.row_plane, part.row_counts());
}

extern "C" __global__ void __launch_bounds__(128) choose_cuts(Batch batch, Level level, int zoom) {
    const int index = warp_in_grid();
    if (index >= level.n_nodes) return;
    Progress& progress = level.progress[index];
    const TargetRange targets = range_of(progress.targets);
    Cut cut = zoom ? progress.cut : no_cut();
    const int n_steps = targets.is_pure() ? 0 : zoom ? cut.shift > 0 : batch.n_draws;
    for (int step = 0; step < n_steps; ++step) {
        const int draw = zoom ? cut.draw : step;
        const CodeRange range = code_range(batch, level, index, draw);
        if (range.end == 0) continue;
        NodeHistogram histogram = histogram_of(batch, level, index, draw, zoom);
        search_histogram(batch, histogram, zoom ? zoomed(cut) : window_over(range), draw, zoom, targets, cut);
    }
    __syncwarp();  // every lane has read the old cut
    if (lane_index() == 0) progress.cut = cut;
}

extern "C" __global__ void __launch_bounds__(128) partition_chunks(Batch batch, Level level) {
    if (warp_in_grid() >= level.n_chunks) return;
    const Chunk chunk(batch, level, warp_in_grid());
    Progress& progress = level.progress[chunk.index];
    const Cut cut = progress.cut;
    if (!is_valid(cut)) return;
    const int n_left = count_left(batch, chunk.span, cut);
    const int left_offset = reserve((int*)&progress.parts.n_left, n_left);
    const int right_offset = reserve(&progress.n_right, chunk.span.n_rows - n_left);
    const Parts parts = partition_rows(batch, chunk.node, chunk.span, cut, left_offset, right_offset);
    if (lane_index() == 0) {
        atomicMax(&progress.parts.left_code, parts.left_code);
        atomicMax(&progress.parts.inverted_right, parts.inverted_right);
    }
}

extern "C" __global__ void __launch_bounds__(128) finish_large_nodes(Batch batch, Level level, Queues next) {
    if (warp_in_grid() >= level.n_nodes) return;
    const Node node = level.nodes[warp_in_grid()];
    const Progress progress = level.progress[warp_in_grid()];
    if (range_of(progress.targets).is_pure()) return make_leaf(batch, node);
    if (!is_valid(progress.cut)) return enqueue(batch, next, redrawn(batch, node));
    finish_split(batch, next, node, progress.cut, progress.parts);
}
