// Move a span's rows to their side of a cut, and finish the node.
#include "search.cuh"

// What a partition learns.
struct Parts {
    u32 n_left;
    u32 left_code;       // the greatest on the left
    u32 inverted_right;  // MISSING_CODE less the least on the right, so that zeros mean "none"
};

__device__ inline bool goes_left(const Cut& cut, u32 code) {
    return code == MISSING_CODE ? cut.missing_left : code <= cut.start;
}

__device__ inline int count_left(const Batch& batch, const Span& span, const Cut& cut) {
    const u16* codes = staged_codes(batch, span, cut.draw);
    u32 n_left = 0;
#pragma unroll 8
    for (int i = lane_index(); i < span.n_rows; i += WARP) n_left += goes_left(cut, codes[i]);
    return warp_sum(n_left);
}

// Write the left rows upwards from the node's `left_offset`, and the right rows downwards from
// `right_offset` before its end, in the other buffer. The order of a node's rows changes no sum.
__device__ inline Parts partition_rows(
    const Batch& batch, const Node& node, const Span& span, const Cut& cut, int left_offset,
    int right_offset) {
    const u16* codes = staged_codes(batch, span, cut.draw);
    const Rows moved = rows_at(batch, 1 - node.buffer, node.start);
    const int right_top = node.n_rows - 1 - right_offset;
    Parts parts = {};
    for (int first = 0; first < span.n_rows; first += PARTITION_STEPS * WARP) {
        Row row[PARTITION_STEPS] = {};
        u32 code[PARTITION_STEPS] = {};
#pragma unroll
        for (int step = 0; step < PARTITION_STEPS; ++step)
            if (const int i = first + step * WARP + lane_index(); i < span.n_rows)
                row[step] = span.rows[i], code[step] = codes[i];
#pragma unroll
        for (int step = 0; step < PARTITION_STEPS; ++step) {
            const int i = first + step * WARP + lane_index();
            const bool left = i < span.n_rows && goes_left(cut, code[step]);
            const u32 lefts = __ballot_sync(ALL_LANES, left);
            if (i < span.n_rows) {
                const int lefts_before = parts.n_left + lanes_before(lefts);
                moved.put(left ? left_offset + lefts_before : right_top - (i - lefts_before), row[step]);
                if (code[step] <= cut.start) parts.left_code = max(parts.left_code, code[step]);
                else parts.inverted_right = max(parts.inverted_right, MISSING_CODE - code[step]);
            }
            parts.n_left += __popc(lefts);
        }
    }
    return {parts.n_left, warp_max(parts.left_code), warp_max(parts.inverted_right)};
}

// Record the split of a partitioned node, and queue its children.
__device__ inline void finish_split(
    const Batch& batch, const Queues& next, const Node& node, const Cut& cut, Parts parts) {
    const u32 name = candidate_name(batch, node, cut.draw);
    make_split(batch, node, parts.n_left,
               {2 * name + cut.missing_left, (u16)parts.left_code,
                (u16)(MISSING_CODE - parts.inverted_right), cut.gain});
#pragma unroll 1
    for (int side = 0; side < 2; ++side)
        enqueue(batch, next, child_of(node, side, parts.n_left, 1 - node.buffer));
}
