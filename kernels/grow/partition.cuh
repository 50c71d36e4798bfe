// Move a span's rows to their side of a cut, and record the split.
#include "grow/search.cuh"

// What a cut does to some rows.
struct Parts {
    u32 n_left;
    u32 left_code;       // the greatest on the left
    u32 inverted_right;  // MISSING_CODE less the least on the right, so that zeros mean "none"
};

__device__ inline bool goes_left(const Cut& cut, u32 code) {
    return code == MISSING_CODE ? cut.missing_left : code <= cut.start;
}

// The span starts with a GROUP of codes.
__device__ inline Parts measure_cut(const Span& span, const Cut& cut) {
    const uint4* groups = (const uint4*)span.codes(cut.candidate);
    Parts parts = {};
#pragma unroll 2
    for (int i = lane_index(); i * GROUP < span.n_rows; i += WARP) {
        const uint4 group = groups[i];
        const u32 pairs[] = {group.x, group.y, group.z, group.w};
#pragma unroll
        for (int k = 0; k < GROUP; ++k) {
            const u32 code = half_of(pairs[k / 2], k % 2);  // past the last row, it repeats an earlier one
            parts.n_left += i * GROUP + k < span.n_rows && goes_left(cut, code);
            if (code <= cut.start) parts.left_code = max(parts.left_code, code);
            else parts.inverted_right = max(parts.inverted_right, MISSING_CODE - code);
        }
    }
    return {warp_sum(parts.n_left), warp_max(parts.left_code), warp_max(parts.inverted_right)};
}

// Write each side's rows in order, from these offsets of the node on, in the other buffer.
__device__ inline void partition_rows(
    const Batch& batch, const Node& node, const Span& span, const Cut& cut, int left_offset,
    int right_offset) {
    const u16* codes = span.codes(cut.candidate);
    const Rows moved = rows_at(batch, 1 - node.buffer, node.start);
    int n_left = 0;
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
            const int lefts_before = n_left + lanes_before(lefts);
            if (i < span.n_rows) moved.put(left ? left_offset + lefts_before : right_offset + i - lefts_before, row[step]);
            n_left += __popc(lefts);
        }
    }
}

__device__ inline void record_split(const Batch& batch, const Node& node, const Scale& scale, const Cut& cut, Parts parts) {
    const u32 name = candidate_name(batch, node, cut.candidate);
    make_split(batch, node, parts.n_left,
               {2 * name + cut.missing_left, (u16)parts.left_code,
                (u16)(MISSING_CODE - parts.inverted_right), gain_of(batch, cut.score, cut.whole, scale)});
}
