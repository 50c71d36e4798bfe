// Find the best cut in a histogram. A warp searches together, each lane the cuts after two buckets.
#include "grow/histogram.cuh"

struct Cut {
    double score;
    Side whole;  // the node, for the gain
    int candidate;
    u32 start;         // of the bucket before the cut; at shift 0, the last code that goes left
    u32 next_start;    // of the next bucket that holds a row
    int shift;         // of those buckets
    int missing_left;  // where NaN goes, whether or not the node has any
    int has_missing;
};

__device__ inline Cut no_cut() { return {NO_SCORE}; }
__device__ inline bool is_valid(const Cut& cut) { return cut.score > SCORE_PER_LACK; }

__device__ inline Window zoomed(const Cut& cut) {
    return {cut.start, cut.next_start, max(cut.shift - ZOOM_BITS, 0)};
}

// A plane's sums left of this lane's two cuts, and in all.
struct Running {
    Total left[2], total;

    __device__ Running(Plane<Total> plane, bool missing_left) {
        const Total through = warp_running_sum(plane.even + plane.odd);
        left[1] = through + plane.below + (missing_left ? plane.missing : 0);
        left[0] = left[1] - plane.odd;
        total = __shfl_sync(ALL_LANES, through, WARP - 1) + plane.below + plane.above + plane.missing;
    }
};

// Replace `best` if a cut in this histogram beats it. Returns whether the candidate has NaN.
template <class Histogram>
__device__ inline bool search_side(
    const Batch& batch, const Node& node, const Scale& scale, Histogram& histogram, Window window,
    int candidate, bool missing_left, Cut& best) {
    constexpr bool PAIRED = Histogram::PAIRED;
    Side left[2] = {}, right[2] = {}, whole = {}, missing = {};
    bool filled[2] = {false, false}, has_missing = false;
    const PlaneRange planes = planes_of(batch, scale, PAIRED);
    for (int index = planes.first; index <= planes.last; ++index) {
        const Plane<Total> plane = histogram.plane(index);
        const Running sums(plane, missing_left);
        if (!BY_MEANS && sums.total == 0) continue;
#if SEVERAL
        if (index) {
#pragma unroll
            for (int k = 0; k < 2; ++k) left[k].sum += channel_term(batch, sums.left[k], sums.total, left[k].weight, whole.weight);
            continue;
        }
#endif
        filled[0] |= plane.even > 0, filled[1] |= plane.odd > 0, has_missing |= plane.missing > 0;
        const auto add = [&](Side& side, Total stored) {
#pragma unroll
            for (int half = 0; half <= PAIRED; ++half) {
                const Total count = PAIRED ? half_of(stored, half) : stored;
                if (!BY_MEANS) add_class(batch, side, count);
                else if (index + half) side.sum = count;
                else side.weight = count;
            }
        };
        add(whole, sums.total);
        if (MONOTONE && !missing_left) add(missing, plane.missing);
#pragma unroll
        for (int k = 0; k < 2; ++k) add(left[k], sums.left[k]), add(right[k], sums.total - sums.left[k]);
    }

    if (RANDOM_CUTS) filled[0] = lane_index() == 0, filled[1] = false;

    double scores[2] = {NO_SCORE, NO_SCORE};
#pragma unroll
    for (int k = 0; k < 2; ++k)
        if (filled[k] && right[k].weight) scores[k] = score_cut(batch, scale, left[k], right[k], whole);

    if (MONOTONE) {
        const u32 feature = candidate_name(batch, node, candidate);
#pragma unroll
        for (int k = 0; k < 2; ++k)  // a side of NaN alone has no place in the order
            if (scores[k] != NO_SCORE && right[k].weight != missing.weight && goes_against(batch, feature, left[k], whole))
                scores[k] = SCORE_PER_LACK;
    }

    if (COUNTS_ROWS || batch.min_leaf_weights) {
        const Running rows(COUNTS_ROWS ? histogram.row_counts() : Plane<Total>{}, missing_left);
        const double least_weight = scale.least_weight(batch, node);
#pragma unroll
        for (int k = 0; k < 2; ++k) {
            const int lacking_rows = COUNTS_ROWS ? batch.min_leaf_rows - (int)min(rows.left[k], rows.total - rows.left[k]) : 0;
            const double lack = fmax((double)lacking_rows, least_weight - min(left[k].weight, right[k].weight));
            if (lack > 0 && scores[k] != NO_SCORE) scores[k] = lack * SCORE_PER_LACK;
        }
    }

    const bool odd = scores[1] > scores[0];
    const double score = odd ? scores[1] : scores[0];
    if (!__any_sync(ALL_LANES, score > best.score)) return has_missing;

    best.score = warp_best(score);
    const u32 mine = 2 * lane_index() + odd;
    const u32 bucket = warp_min(score == best.score ? mine : N_BUCKETS);
    const u32 even_bucket = 2 * lane_index();
    const u32 next = warp_min(filled[0] && even_bucket > bucket        ? even_bucket
                              : filled[1] && even_bucket + 1 > bucket ? even_bucket + 1
                                                                      : N_BUCKETS);
    const bool left_heavier = odd ? left[1].weight > right[1].weight : left[0].weight > right[0].weight;
    const bool wins_heavier = __any_sync(ALL_LANES, mine == bucket && left_heavier);
    best.whole = whole;
    best.candidate = candidate;
    best.start = bucket_start(window, bucket);
    best.next_start = next < N_BUCKETS ? bucket_start(window, next) : best.start + (1 << window.shift);
    best.shift = window.shift;
    best.missing_left = has_missing ? missing_left : wins_heavier;
    best.has_missing = has_missing;
    return has_missing;
}

// Search a candidate's first histogram, or with `zoom` the next one of the winner `best`.
template <class Histogram>
__device__ inline void search_histogram(
    const Batch& batch, const Node& node, const Scale& scale, Histogram& histogram, Window window,
    int candidate, bool zoom, Cut& best) {
    bool missing_left = zoom && best.has_missing && best.missing_left;
    if (zoom) best.score = NO_SCORE;
    while (search_side(batch, node, scale, histogram, window, candidate, missing_left, best) && !zoom && !missing_left)
        missing_left = true;
}
