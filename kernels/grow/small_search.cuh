// The exact search of a small node, by one warp.
//
// Every pair of a candidate and a row is a cut: "after this row's code". A lane scores one such pair at
// a time by adding up the rows on its left, so nothing is sorted and no lane waits for another.
#include "grow/candidates.cuh"
#include "grow/criteria.cuh"

constexpr int ROWS_PER_LANE = SMALL_NODE / WARP;
constexpr int ROW_SHIFT = 25;  // a sum of weights stays below this bit, and rows count above it
static_assert(SMALL_NODE << WEIGHT_BITS <= 1 << ROW_SHIFT, "weights and rows share a word");

// What a row adds to the left side of a cut.
struct alignas(2 * sizeof(Sum)) Addend {
    u32 row_and_weight;
    Sum amount;  // weight times target; or for the last row of each class, that class's weight
};

// Rows are added four at a time, so the lists of a node are padded with rows that add nothing.
struct alignas(16) FourAddends {
    Addend of[4];
};

__device__ inline int padded(int n_rows) { return (n_rows + 3) & ~3; }

// The same for a group of channels.
struct alignas(16) Amounts {
    Sum of[CHANNEL_GROUP];
};

// The node that is being searched.
struct SmallNode {
    alignas(16) Addend addends[SMALL_NODE];
    Term terms[WARP];                   // of a tile of candidates
    alignas(8) u16 codes[SMALL_CODES];  // (candidates of the tile, padded rows)
#if SEVERAL
    Amounts amounts[SMALL_NODE];
    Amounts totals;
#endif
};

struct SmallCut {
    double score;
    u64 order;                 // candidate, code and flags: the lowest wins a tie
    u32 name;                  // of the candidate
    u32 codes[ROWS_PER_LANE];  // the candidate's, in this lane's rows

    __device__ int candidate() const { return order >> 18; }
    __device__ bool missing_left() const { return order >> 17 & 1; }
    __device__ u32 last_code() const { return order >> 1 & MISSING_CODE; }
    __device__ bool left_heavier() const { return order & 1; }
};

__device__ inline Extremes measure_rows(const Batch& batch, const Row* rows, int n_rows) {
    Extremes extremes = {};
#if SEVERAL
    for (int i = lane_index(); i < n_rows; i += WARP) widen(extremes, reach_key(batch, rows[i].index, rows[0].index), rows[i].weight);
#else
    for (int i = lane_index(); i < n_rows; i += WARP) widen(extremes, target_key(batch, rows[i]), rows[i].weight);
#endif
    return across_warp(extremes);
}

// Fill `addends` from rows that are in class order. Returns the node's totals.
__device__ inline Side list_addends(
    const Batch& batch, const Row* rows, int n_rows, const Scale& scale, Addend* addends) {
    u32 weights = 0;
    Sum amounts = 0;
    for (int i = lane_index(); i < n_rows; i += WARP) {
        const Row row = rows[i];
        const u32 weight = scale.weight(row);
        Sum amount = 0;
        if (BY_MEANS) amount = SEVERAL ? 0 : (Sum)weight * scale.target(target_key(batch, row));
        else if (i + 1 == n_rows || rows[i + 1].target != row.target)
            for (int same = i; same >= 0 && rows[same].target == row.target; --same)
                amount += scale.weight(rows[same]);
        addends[i] = {(1u << ROW_SHIFT) + weight, amount};
        weights += weight, amounts += amount;
    }
    if (n_rows + lane_index() < padded(n_rows)) addends[n_rows + lane_index()] = {};
    __syncwarp();
    if (BY_MEANS) return {warp_sum(weights), (Terms)warp_sum(amounts)};
    Side whole = {};
    for (int i = 0; i < n_rows; ++i)
        if (addends[i].amount) add_class(batch, whole, addends[i].amount);
    return whole;
}

// Add up the sides of the cut after `code`. Returns the number of rows on the left.
__device__ inline int add_sides(
    const Batch& batch, const u16* codes, const Addend* addends, int n_rows, u32 code, Side whole,
    Side& left, Side& right) {
    constexpr u32 WEIGHT = (1u << ROW_SHIFT) - 1;
    const u32 limit = code << 16 | 0xffff;  // for a code in the upper half of a word
    u32 rows_and_weight = 0, earlier_classes = 0;
    Sum sum = 0;
#pragma unroll 1
    for (int i = 0; 4 * i < n_rows; ++i) {
        const FourAddends four = ((const FourAddends*)addends)[i];
        const uint2 pairs = ((const uint2*)codes)[i];
        const u32 words[] = {pairs.x << 16, pairs.x, pairs.y << 16, pairs.y};
#pragma unroll
        for (int k = 0; k < 4; ++k) {
            const Addend addend = four.of[k];
            if (words[k] <= limit) rows_and_weight += addend.row_and_weight, sum += addend.amount;
            if (!BY_MEANS && addend.amount) {
                const u32 weight = (rows_and_weight - earlier_classes) & WEIGHT;
                add_class(batch, left, weight), add_class(batch, right, addend.amount - weight);
                earlier_classes = rows_and_weight;
            }
        }
    }
    if (BY_MEANS) {
        left = {rows_and_weight & WEIGHT, (Terms)sum};
        right = {whole.weight - left.weight, whole.sum - left.sum};
    }
    return rows_and_weight >> ROW_SHIFT;
}

#if SEVERAL
// Fill the chip's `amounts` and `totals` for a group of channels.
__device__ inline void list_amounts(const Batch& batch, const Row* rows, int n_rows, const Scale& scale, int group, SmallNode& chip) {
    const ChannelGroup channels(batch, scale.extremes, rows[0].index, group);
    Amounts totals = {};
    __syncwarp();  // the last group has been read
    for (int i = lane_index(); i < padded(n_rows); i += WARP) {
        const Row row = rows[min(i, n_rows - 1)];
        const u64 targets = channels.targets(batch, row.index);
        Amounts amounts;
#pragma unroll
        for (int k = 0; k < CHANNEL_GROUP; ++k)
            totals.of[k] += amounts.of[k] = i < n_rows ? (Sum)scale.weight(row) * target_in(targets, k) : 0;
        chip.amounts[i] = amounts;
    }
#pragma unroll
    for (Sum& total : totals.of) total = warp_sum(total);
    if (lane_index() == 0) chip.totals = totals;
    __syncwarp();
}

// As `add_sides`, but all lanes call it together. An only group must be listed already.
__device__ inline int add_channels(
    const Batch& batch, const Row* rows, int n_rows, const Scale& scale, SmallNode& chip, const u16* codes, u32 code,
    Side whole, Side& left, Side& right) {
    const u32 limit = code << 16 | 0xffff;
    u32 rows_and_weight = 0;
#pragma unroll 1
    for (int first = 0; first < batch.n_channels; first += CHANNEL_GROUP) {
        if (batch.n_channels > CHANNEL_GROUP) list_amounts(batch, rows, n_rows, scale, first / CHANNEL_GROUP, chip);
        Amounts sums = {};
        rows_and_weight = 0;
#pragma unroll 1
        for (int i = 0; 4 * i < n_rows; ++i) {
            const FourAddends four = ((const FourAddends*)chip.addends)[i];
            const uint2 pairs = ((const uint2*)codes)[i];
            const u32 words[] = {pairs.x << 16, pairs.x, pairs.y << 16, pairs.y};
#pragma unroll
            for (int j = 0; j < 4; ++j) {
                const Amounts amounts = chip.amounts[4 * i + j];
                const u32 is_left = words[j] <= limit;
                rows_and_weight += is_left * four.of[j].row_and_weight;
#pragma unroll
                for (int k = 0; k < CHANNEL_GROUP; ++k) sums.of[k] += is_left * amounts.of[k];
            }
        }
        left.weight = rows_and_weight % (1u << ROW_SHIFT);
#pragma unroll
        for (int k = 0; k < CHANNEL_GROUP; ++k)
            if (first + k < batch.n_channels) left.sum += channel_term(batch, sums.of[k], chip.totals.of[k], left.weight, whole.weight);
    }
    right.weight = whole.weight - left.weight;
    return rows_and_weight >> ROW_SHIFT;
}
#endif

// Whether any of the codes lies above `code`, NaN aside.
__device__ inline bool has_greater(const u16* codes, int n_rows, u32 code) {
#pragma unroll 1
    for (int i = 0; i < n_rows; ++i)
        if (codes[i] > code && codes[i] != MISSING_CODE) return true;
    return false;
}

// The best cut among the node's current candidates, in every lane.
__device__ inline SmallCut search_candidates(
    const Batch& batch, const Node& node, const Row* rows, SmallNode& chip, const Scale& scale, Side whole) {
    const double least_weight = scale.least_weight(batch, node);
    const int lane = lane_index(), n_rows = node.n_rows, stride = padded(n_rows), n_candidates = count_candidates(batch, node);
    const u32 inverse = 65536u / n_rows + 1;  // pair * inverse >> 16 is pair / n_rows
    static_assert(SMALL_CODES * SMALL_NODE < 65536, "the inverse is exact");
    const int tile = min(WARP / N_TERMS, SMALL_CODES >> (32 - __clz(stride - 1)));
    const auto code_of = [&](int pair) -> u16& { return chip.codes[pair + (pair * inverse >> 16) * (stride - n_rows)]; };
    SmallCut best = {NO_SCORE};
#if SEVERAL
    if (batch.n_channels <= CHANNEL_GROUP) list_amounts(batch, rows, n_rows, scale, 0, chip);
#endif
    for (int first = 0; first < n_candidates; first += tile) {
        const int tile_candidates = min(tile, n_candidates - first), n_pairs = tile_candidates * n_rows;
        const u32 names = draw_candidates(batch, node, first, tile_candidates, chip.terms);
        bool has_missing = false;
#pragma unroll 2
        for (int pair = lane; pair < n_pairs; pair += WARP) {
            const int candidate = pair * inverse >> 16;
            Cells cells;
            cells.load(batch, chip.terms + candidate * N_TERMS, rows[pair - candidate * n_rows].index);
            const u32 code = cells.code(batch, node.tree, chip.terms + candidate * N_TERMS);
            code_of(pair) = code, has_missing |= code == MISSING_CODE;
        }
        has_missing = __any_sync(ALL_LANES, has_missing);
        __syncwarp();

        u32 drawn_cut = MISSING_CODE;
        if (RANDOM_CUTS && lane < tile_candidates) {
            CodeRange range = {};
            for (int i = 0; i < n_rows; ++i) range.add(chip.codes[lane * stride + i]);
            if (range.end()) drawn_cut = random_cut(batch, node, first + lane, range);
        }

        // A candidate without NaN repeats its scores on the second side, where it loses the ties.
        SmallCut mine = {NO_SCORE};
#pragma unroll 1
        for (u32 missing_left = 0; missing_left <= has_missing; ++missing_left) {
            if (missing_left) {
                __syncwarp();
                for (int pair = lane; pair < n_pairs; pair += WARP) code_of(pair) += 1;  // NaN wraps to 0
                __syncwarp();
            }
            // With several outputs, lanes past the last cut keep in step: they repeat it, or draw none.
            const int n_cuts = RANDOM_CUTS ? tile_candidates : n_pairs;
#pragma unroll 1
            for (int turn = lane; turn < n_cuts + (SEVERAL ? lane : 0); turn += WARP) {
                const int pair = SEVERAL ? min(turn, n_cuts - 1) : turn;
                const int candidate = RANDOM_CUTS ? pair : pair * inverse >> 16;
                const u32 code = RANDOM_CUTS ? drawn_cut : (code_of(pair) - missing_left) & MISSING_CODE;
                Side left = {}, right = {};
#if SEVERAL
                const int n_left = add_channels(
                    batch, rows, n_rows, scale, chip, chip.codes + candidate * stride, code + missing_left, whole, left, right);
#else
                const int n_left = add_sides(
                    batch, chip.codes + candidate * stride, chip.addends, n_rows, code + missing_left, whole, left, right);
#endif
                if (code == MISSING_CODE || min(n_left, n_rows - n_left) < batch.min_leaf_rows) continue;
                if (batch.min_leaf_weights && min(left.weight, right.weight) < least_weight) continue;
                // A side of NaN alone has no place in the order.
                if (MONOTONE && goes_against(batch, chip.terms[candidate].feature, left, whole) &&
                    (!has_missing || missing_left || has_greater(chip.codes + candidate * stride, n_rows, code)))
                    continue;
                const double score = score_cut(batch, scale, left, right, whole);
                const u64 order = (u64)(first + candidate) << 18 | missing_left << 17 | code << 1 | (left.weight > right.weight);
                if (score > mine.score || (score == mine.score && order < mine.order)) mine = {score, order};
            }
        }

        const double score = warp_best(mine.score);
        if (score <= best.score) continue;
        best = {score, warp_min(mine.score == score ? mine.order : ~0ull)};
        best.name = __shfl_sync(ALL_LANES, names, (best.candidate() - first) * N_TERMS);
#pragma unroll
        for (int k = 0; k < ROWS_PER_LANE; ++k)
            if (const int i = k * WARP + lane; i < n_rows)
                best.codes[k] = (chip.codes[(best.candidate() - first) * stride + i] - has_missing) & MISSING_CODE;
    }
    return best;
}
