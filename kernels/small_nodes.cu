// Grow the whole subtree under each node of at most SMALL_NODE rows, on chip and by exact search.
//
// Every pair of a draw and a row is a cut: "after this row's code". A lane scores one such pair at
// a time by adding up the rows on its left, so nothing is sorted and no lane waits for another.
//
// Threads  A block of one warp per subtree, which it walks depth first.
#include "criteria.cuh"

constexpr int ROWS_PER_LANE = SMALL_NODE / WARP;

struct Subtree {
    Node pending[SMALL_NODE / 2];  // they have two rows each, and share none
    Row rows[SMALL_NODE];
    uint2 addends[SMALL_NODE];  // the current node's rows: (1 << 16) + weight, and see `prepare`
    u16 codes[SMALL_CODES];     // (draws of a tile, rows of the current node)
};

struct SmallCut {
    double score;
    u64 order;  // draw, NaN on the left, code: the lowest wins a tie
    int feature;
    bool left_heavier;
};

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
    __syncwarp();
}

// Fill `addends`, whose second half is weight times target, or for the last row of each class that
// class's weight. Returns the node's targets, and its totals in `whole`.
__device__ inline TargetRange prepare(
    const Batch& batch, const Row* rows, int n_rows, uint2* addends, Side& whole) {
    TargetRange range;
    [[maybe_unused]] TargetKey keys[ROWS_PER_LANE];
#pragma unroll
    for (int k = 0; k < ROWS_PER_LANE; ++k)
        if (const int i = k * WARP + lane_index(); i < n_rows) range.add(keys[k] = target_key(batch, rows[i]));
    range = range.across_warp();
    if (range.is_pure()) return range;

    u32 weight = 0, sum = 0;
#pragma unroll
    for (int k = 0; k < ROWS_PER_LANE; ++k)
        if (const int i = k * WARP + lane_index(); i < n_rows) {
            const Row row = rows[i];
            u32 second = 0;
#if REGRESSION
            second = row.weight * (u32)FixedPoint(range, TARGET_BITS).steps(keys[k]);
#else
            if (BY_MEANS) second = row.weight * row.target;
            else if (i + 1 == n_rows || rows[i + 1].target != row.target)
                for (int same = i; same >= 0 && rows[same].target == row.target; --same)
                    second += rows[same].weight;
#endif
            addends[i] = make_uint2((1 << 16) + row.weight, second);
            weight += row.weight, sum += second;
        }
    __syncwarp();
    if (BY_MEANS) whole = {(double)warp_sum(weight), (double)warp_sum(sum)};
    else
        for (int i = 0; i < n_rows; ++i)
            if (addends[i].y) whole.add_class(addends[i].y);
    return range;
}

// Add up the sides of the cut after `code`. Returns the number of rows on the left.
__device__ inline int add_sides(
    const u16* codes, const uint2* addends, int n_rows, u32 code, Side whole, Side& left, Side& right) {
    u32 rows_and_weight = 0, sum = 0;
#pragma unroll 4
    for (int i = 0; i < n_rows; ++i) {
        const uint2 addend = addends[i];
        if (codes[i] <= code) rows_and_weight += addend.x, sum += BY_MEANS ? addend.y : addend.x & 0xffff;
        if (!BY_MEANS && addend.y) left.add_class(sum), right.add_class(addend.y - sum), sum = 0;
    }
    if (BY_MEANS) {
        left = {(double)(rows_and_weight & 0xffff), (double)sum};
        right = {whole.weight - left.weight, whole.sum - left.sum};
    }
    return rows_and_weight >> 16;
}

// The best cut among the node's current draws, in every lane.
__device__ inline SmallCut search_draws(
    const Batch& batch, const Node& node, const Row* rows, Subtree& chip, Side whole) {
    const int lane = lane_index(), n_rows = node.n_rows, n_draws = draws_of(batch, node);
    const u32 inverse = 65536u / n_rows + 1;  // pair * inverse >> 16 is pair / n_rows
    static_assert((SMALL_CODES + WARP) * SMALL_NODE <= 65536, "the inverse is exact");
    const int tile = min(WARP, (int)(SMALL_CODES * inverse >> 16));
    SmallCut best = {NO_SCORE};
    for (int first = 0; first < n_draws; first += tile) {
        const int tile_draws = min(tile, n_draws - first), n_pairs = tile_draws * n_rows;
        const int drawn = lane < tile_draws ? feature_of(batch, node, first + lane) : 0;
        bool has_missing = false;
        __syncwarp();  // the last tile has been read
#pragma unroll 2
        for (int step = 0; step < n_pairs; step += WARP) {
            const int pair = step + lane, draw = pair * inverse >> 16;
            const int feature = __shfl_sync(ALL_LANES, drawn, draw % WARP);
            if (pair >= n_pairs) continue;
            const u32 row = rows[pair - draw * n_rows].index;
            chip.codes[pair] = __ldg(batch.codes + (i64)row * batch.n_features + feature);
            has_missing |= chip.codes[pair] == MISSING_CODE;
        }
        has_missing = __any_sync(ALL_LANES, has_missing);

        // A column without NaN repeats its scores on the second side, where it loses the ties.
        for (u32 missing_left = 0; missing_left <= has_missing; ++missing_left) {
            if (missing_left) {
                __syncwarp();
                for (int pair = lane; pair < n_pairs; pair += WARP) chip.codes[pair] += 1;  // NaN wraps to 0
            }
            __syncwarp();
            for (int step = 0; step < n_pairs; step += WARP) {
                const int pair = step + lane, draw = pair * inverse >> 16;
                const int feature = __shfl_sync(ALL_LANES, drawn, draw % WARP);
                if (pair >= n_pairs) continue;
                const u32 stored = chip.codes[pair], code = (stored - missing_left) & MISSING_CODE;
                Side left, right;
                const int n_left = add_sides(chip.codes + draw * n_rows, chip.addends, n_rows, stored, whole, left, right);
                if (code == MISSING_CODE || min(n_left, n_rows - n_left) < batch.min_leaf_rows) continue;
                const double score = score_cut(left, right);
                const u64 order = (u64)(first + draw) << 17 | missing_left << 16 | code;
                if (score > best.score || (score == best.score && order < best.order))
                    best = {score, order, feature, left.weight > right.weight};
            }
        }
    }
    const double score = warp_max(best.score);
    const u64 order = warp_min(best.score == score ? best.order : ~0ull);
    const int winner = __ffs(__ballot_sync(ALL_LANES, best.score == score && best.order == order)) - 1;
    return {score, order, __shfl_sync(ALL_LANES, best.feature, winner),
            (bool)__shfl_sync(ALL_LANES, (int)best.left_heavier, winner)};
}

// Put the left rows first, keeping their order, and record the split. Returns how many go left.
__device__ inline int apply_cut(
    const Batch& batch, const Node& node, Row* rows, const SmallCut& cut, double gain) {
    const u32 last_code = cut.order & MISSING_CODE;
    const bool missing_left = cut.order >> 16 & 1;
    Row row[ROWS_PER_LANE];
    u32 lefts[ROWS_PER_LANE], right_code = MISSING_CODE;
    bool has_missing = false;
    int n_left = 0;
#pragma unroll
    for (int k = 0; k < ROWS_PER_LANE; ++k) {
        bool left = false;
        if (const int i = k * WARP + lane_index(); i < node.n_rows) {
            row[k] = rows[i];
            const u32 code = __ldg(batch.codes + (i64)row[k].index * batch.n_features + cut.feature);
            has_missing |= code == MISSING_CODE;
            left = code == MISSING_CODE ? missing_left : code <= last_code;
            if (code > last_code) right_code = min(right_code, code);
        }
        lefts[k] = __ballot_sync(ALL_LANES, left);
        n_left += __popc(lefts[k]);
    }
    __syncwarp();  // every row has been read
    int earlier = 0;
#pragma unroll
    for (int k = 0; k < ROWS_PER_LANE; ++k) {
        const int i = k * WARP + lane_index(), lefts_before = earlier + lanes_before(lefts[k]);
        if (i < node.n_rows)
            rows[lefts[k] >> lane_index() & 1 ? lefts_before : n_left + i - lefts_before] = row[k];
        earlier += __popc(lefts[k]);
    }
    const bool side = __any_sync(ALL_LANES, has_missing) ? missing_left : cut.left_heavier;
    make_split(batch, node, n_left, {2u * cut.feature + side, (u16)last_code, (u16)warp_min(right_code), gain});
    return n_left;
}

extern "C" __global__ void __launch_bounds__(WARP, SMALL_BLOCKS) grow_small_subtrees(
    Batch batch, const Node* nodes) {
    __shared__ Subtree chip;
    const Node root = nodes[blockIdx.x];
    const Span span = span_of(batch, root, 0, root.n_rows);
    load_rows(span, chip.rows);

    int n_pending = 0;
    const auto push = [&](const Node& node) {
        if (!may_split(batch, node)) return make_leaf(batch, node);
        if (lane_index() == 0) chip.pending[n_pending] = node;
        ++n_pending;
    };
    push(root);
    while (n_pending > 0) {
        __syncwarp();  // the stack and the rows have been written
        const Node node = chip.pending[--n_pending];
        Row* rows = chip.rows + (node.start - span.start);
        Side whole;
        const TargetRange targets = prepare(batch, rows, node.n_rows, chip.addends, whole);
        if (targets.is_pure()) {
            make_leaf(batch, node);
            continue;
        }
        const SmallCut cut = search_draws(batch, node, rows, chip, whole);
        if (cut.score == NO_SCORE) {
            push(redrawn(batch, node));
            continue;
        }
        const int n_left = apply_cut(batch, node, rows, cut, gain_of(cut.score, whole, targets));
        for (int side = 0; side < 2; ++side) push(child_of(node, side, n_left, node.buffer));
    }
    __syncwarp();
    for (int i = lane_index(); i < span.n_rows; i += WARP) span.rows[i] = chip.rows[i];
}
