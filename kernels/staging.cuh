// The one random gather of a level: copy candidates' codes to where later steps can stream them.
#include "nodes.cuh"

constexpr int DRAW_TILE = 8;  // candidates gathered in one pass over the rows

// The codes that a candidate holds, NaN aside. All NaN gives end == 0.
struct CodeRange {
    u32 least;
    u32 end;  // the greatest, plus one
};

__device__ inline u16* staged_codes(const Batch& batch, const Span& span, int draw) {
    return batch.staged + draw * batch.n_positions + span.start;
}

// Stage the draws from `first` on, DRAW_TILE at most. Lane j returns the range of draw first + j.
__device__ inline CodeRange stage_codes(
    const Batch& batch, const Node& node, const Span& span, int first) {
    const int lane = lane_index(), n_draws = min(DRAW_TILE, draws_of(batch, node) - first);
    const int drawn = lane < n_draws ? feature_of(batch, node, first + lane) : 0;
    int features[DRAW_TILE];
    u32 least[DRAW_TILE], end[DRAW_TILE];
#pragma unroll
    for (int j = 0; j < DRAW_TILE; ++j) {
        features[j] = __shfl_sync(ALL_LANES, drawn, j);
        least[j] = MISSING_CODE, end[j] = 0;
    }

    u16* staged = staged_codes(batch, span, first);
    u32 next_row = span.rows[min(lane, span.n_rows - 1)].index;
    for (int i = lane; i < span.n_rows; i += WARP) {
        const u16* row = batch.codes + (i64)next_row * batch.n_features;
        next_row = span.rows[min(i + WARP, span.n_rows - 1)].index;  // in flight during the gather
        u32 codes[DRAW_TILE];
#pragma unroll
        for (int j = 0; j < DRAW_TILE; ++j)
            if (j < n_draws) codes[j] = __ldg(row + features[j]);
#pragma unroll
        for (int j = 0; j < DRAW_TILE; ++j)
            if (j < n_draws) {
                staged[j * batch.n_positions + i] = codes[j];
                least[j] = min(least[j], codes[j]);
                end[j] = max(end[j], (codes[j] + 1) & MISSING_CODE);
            }
    }

    CodeRange mine = {};
#pragma unroll
    for (int j = 0; j < DRAW_TILE; ++j) {
        const CodeRange range = {warp_min(least[j]), warp_max(end[j])};
        if (lane == j) mine = range;
    }
    return mine;
}
