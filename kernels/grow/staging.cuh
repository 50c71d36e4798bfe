// The one random gather of a split: copy candidates' codes to where later steps can stream them.
#include "grow/candidates.cuh"

// Which of a block's BLOCK_WARPS copies of a shared array is this warp's.
__device__ inline int warp_slot() { return BLOCK_WARPS == 1 ? 0 : warp_in_block(); }

// One candidate's codes of a GROUP of rows. A short group repeats its last row.
__device__ inline uint4 gather_group(
    const Batch& batch, int tree, const Term* terms, const u32* indices, int n_rows, CodeRange& range) {
    constexpr int AT_ONCE = N_TERMS <= 2 ? GROUP : N_TERMS <= 4 ? GROUP / 2 : 1;  // rows in flight
    u32 rows[GROUP], codes[GROUP];
    if (n_rows >= GROUP) {
#pragma unroll
        for (int k = 0; k < GROUP; ++k) rows[k] = __ldca(indices + k);  // plain loads would merge with those below
    } else {
#pragma unroll
        for (int k = 0; k < GROUP; ++k) rows[k] = indices[min(k, n_rows - 1)];
    }
#pragma unroll
    for (int first = 0; first < GROUP; first += AT_ONCE) {
        Cells cells[AT_ONCE];
#pragma unroll
        for (int k = 0; k < AT_ONCE; ++k) cells[k].load(batch, terms, rows[first + k]);
#pragma unroll
        for (int k = 0; k < AT_ONCE; ++k) range.add(codes[first + k] = cells[k].code(batch, tree, terms));
    }
    const auto pair = [&](int k) { return codes[k] + (codes[k + 1] << 16); };
    return make_uint4(pair(0), pair(2), pair(4), pair(6));
}

// Stage the candidates from `first` on, batch.tile_candidates at most, of a span that starts with a GROUP.
// Lane j returns the range of candidate first + j, and lanes past the last candidate an empty one.
//
// The warp forms teams with a lane for each candidate, and a team takes a GROUP of rows at a time. So one
// load touches the cache lines of a few rows, where a row for each lane would touch those of 32.
__device__ inline CodeRange stage_codes(const Batch& batch, const Node& node, const Span& span, int first) {
    __shared__ Term block_terms[BLOCK_WARPS][WARP];
    const int n_candidates = min(batch.tile_candidates, count_candidates(batch, node) - first);
    draw_candidates(batch, node, first, n_candidates, block_terms[warp_slot()]);
    const u32 inverse = 1024u / n_candidates + 1;  // lane * inverse >> 10 is lane / n_candidates
    const int n_teams = WARP * inverse >> 10, team = lane_index() * inverse >> 10;
    const int candidate = lane_index() - team * n_candidates, tree = node.tree;
    const Term* terms = block_terms[warp_slot()] + candidate * N_TERMS;
    const Term only = *terms;  // a plain candidate stays in registers

    CodeRange range = {};
    uint4* staged = (uint4*)span.codes(first + candidate);
    if (team < n_teams)
#pragma unroll 1
        for (int group = team; group * GROUP < span.n_rows; group += n_teams)
            staged[group] = gather_group(
                batch, tree, OBLIQUE ? terms : &only, span.rows.indices + group * GROUP, span.n_rows - group * GROUP, range);
    for (int step = n_candidates; step < WARP; step *= 2)
        range.halves = __vmaxu2(range.halves, __shfl_down_sync(ALL_LANES, range.halves, step));
    return team ? CodeRange{} : range;
}
