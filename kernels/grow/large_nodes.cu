// Split the nodes that many warps share. These are the steps of a medium node, with a launch
// wherever one needs the results of all the node's chunks.
//
// Threads  A warp per chunk or per node, BLOCK_WARPS in a block.
constexpr int BLOCK_WARPS = 4;
#include "grow/partition.cuh"

// What a node's chunks tell each other.
struct Progress {
    Cut cut;
    Extremes extremes;
    Centre centre;
    Parts parts;
    int first_chunk;  // the others follow it
};

// The large nodes that are split together. The last three arrays start as zeros.
struct Frontier {
    const Node* nodes;
    Chunk* chunks;
    int n_nodes;
    int n_chunks;
    Progress* progress;  // (n_nodes,)
    u32* ranges;         // (n_nodes, n_candidates, 2) the halves of a CodeRange
    u64* histograms;     // (n_nodes, n_candidates + N_ZOOMS) NodeHistograms
};

// A node, with the rows of one of its chunks.
struct Share {
    int index;
    Node node;
    Span span;
    Progress& progress;

    __device__ Share(const Batch& batch, const Frontier& frontier, Chunk chunk)
        : index(chunk.node), node(frontier.nodes[index]),
          span(span_of(batch, node, chunk.offset, min(batch.chunk_rows, node.n_rows - chunk.offset))),
          progress(frontier.progress[index]) {}

    __device__ u32* range(const Batch& batch, const Frontier& frontier, int candidate) const {
        return frontier.ranges + 2 * ((i64)index * batch.n_candidates + candidate);
    }

    // Zoom 0 has a window and a histogram for each candidate; zooms 1 to N_ZOOMS have one each.
    __device__ Window window(const Batch& batch, const Frontier& frontier, const Cut& cut, int candidate, int zoom) const {
        if (zoom) return zoomed(cut);
        const u32* halves = range(batch, frontier, candidate);
        return first_window(batch, node, candidate, {halves[0] | halves[1]});
    }

    __device__ NodeHistogram histogram(const Batch& batch, const Frontier& frontier, int candidate, int zoom) const {
        const int place = zoom ? batch.n_candidates + zoom - 1 : candidate;
        return NodeHistogram(batch, frontier.histograms, (i64)index * (batch.n_candidates + N_ZOOMS) + place);
    }
};

// Threads  Grid (chunks, slices). A node's rows are in table order, and slice s takes the s-th share of
//          them, divided among the node's chunks. Blocks start in order, so at any time the nodes of all
//          trees gather from about the same part of the table, and that part stays in the L2 cache.
extern "C" __global__ void __launch_bounds__(BLOCK_WARPS * WARP) stage_chunks(Batch batch, Frontier frontier) {
    if (warp_in_grid() >= frontier.n_chunks) return;
    const Chunk chunk = frontier.chunks[warp_in_grid()];
    const Share share(batch, frontier, chunk);
    if (blockIdx.y == 0) {
        const Extremes extremes = measure_span(batch, share.span);
        if (lane_index() == 0) widen_atomically(share.progress.extremes, extremes);
    }

    const u32 n_rows = share.node.n_rows, n_chunks = count_chunks_of(batch, share.node);
    const u64 part = blockIdx.y * n_chunks + (u32)chunk.offset / batch.chunk_rows, n_groups = (n_rows - 1) / GROUP + 1;
    const auto start_of = [&](u64 part) { return (u32)(part * n_groups / (gridDim.y * n_chunks)) * GROUP; };
    const u32 start = start_of(part), end = min(start_of(part + 1), n_rows);
    if (start >= end) return;
    const Span span = span_of(batch, share.node, start, end - start);
    const int n_candidates = count_candidates(batch, share.node);
    for (int first = 0; first < n_candidates; first += batch.tile_candidates) {
        const CodeRange range = stage_codes(batch, share.node, span, first);
        if (range.end()) {
            u32* halves = share.range(batch, frontier, first + lane_index());
            atomicMax(halves, range.halves - range.end());
            atomicMax(halves + 1, range.end());
        }
    }
}

// Only absolute error needs this step and the next.
// Writes   weights  (n_chunks,)
extern "C" __global__ void __launch_bounds__(BLOCK_WARPS * WARP) weigh_chunks(Batch batch, Frontier frontier, u64* weights) {
#if CRITERION == ABSOLUTE_ERROR
    if (warp_in_grid() >= frontier.n_chunks) return;
    const Chunk chunk = frontier.chunks[warp_in_grid()];
    const Share share(batch, frontier, chunk);
    const u64 weight = weigh_rows(share.span.rows, share.span.n_rows, Scale(share.node, share.progress.extremes));
    if (lane_index() != 0) return;
    weights[warp_in_grid()] = weight;
    if (chunk.offset == 0) share.progress.first_chunk = warp_in_grid();
#endif
}

// Find the chunk that holds a node's median, and then its row.
extern "C" __global__ void __launch_bounds__(BLOCK_WARPS * WARP) find_medians(Batch batch, Frontier frontier, const u64* weights) {
#if CRITERION == ABSOLUTE_ERROR
    if (warp_in_grid() >= frontier.n_nodes) return;
    Progress& progress = frontier.progress[warp_in_grid()];
    const int n_chunks = count_chunks_of(batch, frontier.nodes[warp_in_grid()]);
    const auto weight_of = [&](int i) { return weights[progress.first_chunk + i]; };
    const u64 weight = sum_amounts(n_chunks, weight_of);
    u64 needed = (weight + 1) / 2;
    const Share share(batch, frontier, {warp_in_grid(), first_reaching(n_chunks, weight_of, needed) * batch.chunk_rows});
    const TargetKey median = target_at(batch, share.span.rows, share.span.n_rows, Scale(share.node, progress.extremes), needed);
    if (lane_index() == 0) progress.centre = {weight, median};
#endif
}

// Only regression and several outputs need this step. The latter would spill without the second bound.
extern "C" __global__ void __launch_bounds__(BLOCK_WARPS * WARP, SEVERAL) rescale_chunks(Batch batch, Frontier frontier) {
    if (warp_in_grid() >= frontier.n_chunks) return;
    const Share share(batch, frontier, frontier.chunks[warp_in_grid()]);
    Scale scale(share.node, share.progress.extremes);
#if CRITERION == ABSOLUTE_ERROR
    Centre& centre = share.progress.centre;
    scale.median = centre.median;
    const u64 deviation = sum_deviations(batch, share.span.rows, share.span.n_rows, scale, {centre.weight, centre.median});
    if (lane_index() == 0) atomicAdd(&centre.deviation, deviation);
#endif
    rescale_targets(batch, share.span, scale);
}

// Threads  At zoom 0, a warp per chunk and candidate; neighbours share a chunk, whose rows stay cached.
extern "C" __global__ void __launch_bounds__(BLOCK_WARPS * WARP) count_chunks(
    Batch batch, Frontier frontier, const Chunk* chunks, int n_chunks, int zoom) {
    const int n_candidates = zoom ? 1 : batch.n_candidates;
    if (warp_in_grid() / n_candidates >= n_chunks) return;
    const Share share(batch, frontier, chunks[warp_in_grid() / n_candidates]);
    const Scale scale(share.node, share.progress.extremes);
    const Cut& cut = share.progress.cut;
    if (is_pure(scale.extremes) || (zoom && cut.shift == 0)) return;
    const int candidate = zoom ? cut.candidate : warp_in_grid() % n_candidates;
    const Window window = share.window(batch, frontier, cut, candidate, zoom);
    if (is_empty(window)) return;

    SpanHistogram part(share.span, scale, candidate, window, zoom);
    NodeHistogram whole = share.histogram(batch, frontier, candidate, zoom);
    const PlaneRange planes = planes_of(batch, scale, part.PAIRED);
    for (int index = planes.first; index <= planes.last; ++index) {
        const Plane<Sum> plane = part.plane(index);
        if (!part.PAIRED) whole.add(index, plane);
        else for (int half = 0; half < 2; ++half)
            whole.add(2 * index + half, plane.joined({}, [=](Sum pair, Sum) { return half_of(pair, half); }));
    }
    if (COUNTS_ROWS) whole.add(whole.row_plane, part.row_counts());
}

extern "C" __global__ void __launch_bounds__(BLOCK_WARPS * WARP, 1) choose_cuts(Batch batch, Frontier frontier, int zoom) {
    if (warp_in_grid() >= frontier.n_nodes) return;
    const Share share(batch, frontier, {warp_in_grid(), 0});
    const Scale scale(share.node, share.progress.extremes);
    Cut cut = zoom ? share.progress.cut : no_cut();
    const int n_steps = is_pure(scale.extremes) ? 0 : zoom ? cut.shift > 0 : batch.n_candidates;
    for (int step = 0; step < n_steps; ++step) {
        const int candidate = zoom ? cut.candidate : step;
        const Window window = share.window(batch, frontier, cut, candidate, zoom);
        if (is_empty(window)) continue;
        NodeHistogram histogram = share.histogram(batch, frontier, candidate, zoom);
        search_histogram(batch, share.node, scale, histogram, window, candidate, zoom, cut);
    }
    __syncwarp();  // every lane has read the old cut
    if (lane_index() == 0) share.progress.cut = cut;
}

extern "C" __global__ void __launch_bounds__(BLOCK_WARPS * WARP) measure_cuts(Batch batch, Frontier frontier) {
    if (warp_in_grid() >= frontier.n_chunks) return;
    const Chunk chunk = frontier.chunks[warp_in_grid()];
    const Share share(batch, frontier, chunk);
    Progress& progress = share.progress;
    const Cut cut = progress.cut;
    if (!is_valid(cut)) return;
    const Parts parts = measure_cut(share.span, cut);
    __syncwarp();  // every lane has read the chunk
    if (lane_index() != 0) return;
    frontier.chunks[warp_in_grid()].n_left = parts.n_left;
    atomicMax(&progress.parts.left_code, parts.left_code);
    atomicMax(&progress.parts.inverted_right, parts.inverted_right);
    if (chunk.offset == 0) progress.first_chunk = warp_in_grid();
}

// Record each node's split and queue its children, whose rows `partition_chunks` has yet to move.
extern "C" __global__ void __launch_bounds__(BLOCK_WARPS * WARP, 1) finish_large_nodes(Batch batch, Frontier frontier, Queues next) {
    if (warp_in_grid() >= frontier.n_nodes) return;
    const Node node = frontier.nodes[warp_in_grid()];
    Progress progress = frontier.progress[warp_in_grid()];
    if (is_pure(progress.extremes)) return make_leaf(batch, node);
    if (!is_valid(progress.cut)) return enqueue(batch, next, redrawn(batch, node));

    Chunk* chunks = frontier.chunks + progress.first_chunk;
    const int n_chunks = count_chunks_of(batch, node);
    int n_left = 0;
    for (int first = 0; first < n_chunks; first += WARP) {
        const int i = first + lane_index(), mine = i < n_chunks ? chunks[i].n_left : 0, through = warp_running_sum(mine);
        if (i < n_chunks) chunks[i].n_left = n_left + through - mine;
        n_left += __shfl_sync(ALL_LANES, through, WARP - 1);
    }
    progress.parts.n_left = n_left;
    __syncwarp();  // every lane has read the progress
    if (lane_index() == 0) frontier.progress[warp_in_grid()].parts.n_left = n_left;
    Scale scale(node, progress.extremes);
    set_centre(scale, progress.centre);
    if (gains_little(batch, node, progress.cut.score, progress.cut.whole, scale)) return make_leaf(batch, node);
    record_split(batch, node, scale, progress.cut, progress.parts);
#pragma unroll 1
    for (int side = 0; side < 2; ++side) enqueue(batch, next, child_of(node, side, n_left, 1 - node.buffer));
}

extern "C" __global__ void __launch_bounds__(BLOCK_WARPS * WARP) partition_chunks(Batch batch, Frontier frontier) {
    if (warp_in_grid() >= frontier.n_chunks) return;
    const Chunk chunk = frontier.chunks[warp_in_grid()];
    const Share share(batch, frontier, chunk);
    const Cut cut = share.progress.cut;
    if (!is_valid(cut)) return;
    const int right_offset = share.progress.parts.n_left + chunk.offset - chunk.n_left;
    partition_rows(batch, share.node, share.span, cut, chunk.n_left, right_offset);
}

// Threads  One for each of batch.entropy_terms.
extern "C" __global__ void tabulate_entropy(Batch batch) {
    if (thread_in_grid() < SHORT_SUM) batch.entropy_terms[thread_in_grid()] = x_log_x(thread_in_grid());
}
