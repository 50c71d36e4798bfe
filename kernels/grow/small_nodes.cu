// Grow the whole subtree under each node of at most SMALL_NODE rows, on chip.
//
// Threads  A block of one warp per subtree, which it walks depth first.
#include "grow/small_search.cuh"

// Copy the rows on chip. Class terms add in class order, so those criteria sort the rows by class,
// and partitions keep that order.
__device__ inline void load_rows(const Span& span, Row* rows) {
    for (int i = lane_index(); i < span.n_rows; i += WARP) {
        const Row row = span.rows[i];
        int place = i;
        if (!BY_MEANS) {
            place = 0;
            for (int other = 0; other < span.n_rows; ++other)
                place += span.rows[other].target * SMALL_NODE + other < row.target * SMALL_NODE + i;
        }
        rows[place] = row;
    }
}

// Put the left rows first, keeping their order, and record the split. Returns how many go left.
__device__ inline int apply_cut(const Batch& batch, const Node& node, Row* rows, const SmallCut& cut, double gain) {
    Row row[ROWS_PER_LANE] = {};
    u32 lefts[ROWS_PER_LANE], left_code = 0, right_code = MISSING_CODE;
    bool has_missing = false;
    int n_left = 0;
#pragma unroll
    for (int k = 0; k < ROWS_PER_LANE; ++k) {
        bool left = false;
        if (const int i = k * WARP + lane_index(); i < node.n_rows) {
            row[k] = rows[i];
            const u32 code = cut.codes[k];
            has_missing |= code == MISSING_CODE;
            left = code == MISSING_CODE ? cut.missing_left() : code <= cut.last_code();
            if (code > cut.last_code()) right_code = min(right_code, code);
            else left_code = max(left_code, code);
        }
        lefts[k] = __ballot_sync(ALL_LANES, left);
        n_left += __popc(lefts[k]);
    }
    __syncwarp();  // every row has been read
    int earlier = 0;
#pragma unroll
    for (int k = 0; k < ROWS_PER_LANE; ++k) {
        const int i = k * WARP + lane_index(), lefts_before = earlier + lanes_before(lefts[k]);
        if (i < node.n_rows) rows[lefts[k] >> lane_index() & 1 ? lefts_before : n_left + i - lefts_before] = row[k];
        earlier += __popc(lefts[k]);
    }
    const bool side = __any_sync(ALL_LANES, has_missing) ? cut.missing_left() : cut.left_heavier();
    make_split(batch, node, n_left, {2 * cut.name + side, (u16)warp_max(left_code), (u16)warp_min(right_code), gain});
    return n_left;
}

extern "C" __global__ void __launch_bounds__(WARP, SMALL_BLOCKS) grow_small_subtrees(Batch batch, const Node* nodes) {
    __shared__ Node pending[SMALL_NODE / 2];  // they have two rows each, and share none
    __shared__ Row subtree_rows[SMALL_NODE];
    __shared__ SmallNode chip;
    const Node root = nodes[blockIdx.x];
    const Span span = span_of(batch, root, 0, root.n_rows);
    load_rows(span, subtree_rows);

    int n_pending = 0;
    const auto push = [&](const Node& node) {
        if (!may_split(batch, node)) return make_leaf(batch, node);
        if (lane_index() == 0) pending[n_pending] = node;
        ++n_pending;
    };
    push(root);
    while (n_pending > 0) {
        __syncwarp();  // the stack and the rows have been written
        const Node node = pending[--n_pending];
        Row* rows = subtree_rows + (node.start - root.start);
        Scale scale(node, measure_rows(batch, rows, node.n_rows));
        if (is_pure(scale.extremes)) {
            make_leaf(batch, node);
            continue;
        }
        find_centre(batch, rows, node.n_rows, scale);
        const Side whole = list_addends(batch, rows, node.n_rows, scale, chip.addends);
        const SmallCut cut = search_candidates(batch, node, rows, chip, scale, whole);
        if (cut.score <= SCORE_PER_LACK) {
            push(redrawn(batch, node));
            continue;
        }
        if (gains_little(batch, node, cut.score, whole, scale)) {
            make_leaf(batch, node);
            continue;
        }
        const int n_left = apply_cut(batch, node, rows, cut, gain_of(batch, cut.score, whole, scale));
        for (int side = 0; side < 2; ++side) push(child_of(node, side, n_left, node.buffer));
    }
    __syncwarp();
    for (int i = lane_index(); i < span.n_rows; i += WARP) span.rows.put(i, subtree_rows[i]);
}
