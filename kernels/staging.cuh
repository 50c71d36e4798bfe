// The one random gather of a level: copy candidates' codes to where later steps can stream them.
#include "candidates.cuh"

// Candidates gathered in one pass over the rows.
constexpr int DRAW_TILE = N_TERMS == 1 ? PLAIN_DRAW_TILE : N_TERMS < 16 ? 16 / N_TERMS : 1;

// Which of a block's BLOCK_WARPS copies of a shared array is this warp's.
__device__ inline int warp_slot() { return BLOCK_WARPS == 1 ? 0 : warp_in_block(); }

__device__ inline u16* staged_codes(const Batch& batch, const Span& span, int draw) {
    return batch.staged + draw * batch.n_positions + span.start;
}

// Stage the draws from `first` on, DRAW_TILE at most. Lane j returns the range of draw first + j.
// Lane i % 32 writes position i of the span, and it alone may read
// it back without a barrier.
__device__ inline CodeRange stage_codes(
    const Batch& batch, const Node& node, const Span& span, int first) {
    __shared__ Term block_terms[BLOCK_WARPS][DRAW_TILE * N_TERMS];
    const Term* terms = block_terms[warp_slot()];
    const int lane = lane_index(), n_draws = min(DRAW_TILE, draws_of(batch, node) - first);
    draw_candidates(batch, node, first, n_draws, block_terms[warp_slot()]);

    CodeRange ranges[DRAW_TILE] = {};
    u32 next_row = span.rows[min(lane, span.n_rows - 1)].index;
    for (int i = lane; i < span.n_rows; i += WARP) {
        const u32 row = next_row;
        next_row = span.rows[min(i + WARP, span.n_rows - 1)].index;  // in flight during the gather
        Cells cells[DRAW_TILE] = {};
#pragma unroll
        for (int j = 0; j < DRAW_TILE; ++j)
            if (j < n_draws) cells[j].load(batch, terms + j * N_TERMS, row);
        u16* staged = staged_codes(batch, span, first) + i;
#pragma unroll
        for (int j = 0; j < DRAW_TILE; ++j, staged += batch.n_positions)
            if (j < n_draws) ranges[j].add(*staged = cells[j].code(batch, node.tree, terms + j * N_TERMS));
    }

    CodeRange mine = {};
#pragma unroll
    for (int j = 0; j < DRAW_TILE; ++j)
        if (const CodeRange range = ranges[j].across_warp(); lane == j) mine = range;
    return mine;
}
