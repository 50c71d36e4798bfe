// Add up each row's out-of-bag votes, and the losses on the way. The protocol's `OobSums` defines
// the sums. They are integers, so the order of the rows does not matter.

#include "predict/leaf_values.cuh"

struct RunningSums {
    const u16* classes;  // (n_rows, n_outputs), or null for regression
    const double* targets;  // (n_rows, n_outputs), or null for classification
    const double* weights;  // (n_rows,), or null if each is 1
    double weight_scale;
    double span;
    double error_scale;
    i64 n_rows;
    int n_trees;
    int width;
    int n_outputs;
    int n_groups;  // of rows in `totals`: the classes of a single output, or else one
    const i64* output_starts;  // (n_outputs + 1,)
    double* sums;  // (width, n_rows) of each row's votes so far
    int* counts;  // (n_rows,) of those votes
    u64* totals;  // (n_copies, n_trees, n_groups + 1, 3); blocks take the copies in turn
    int n_copies;
};

// The votes of some trees for some rows.
struct Votes {
    const int* votes;  // (n_rows, n_trees), NO_VOTE where the bag holds the row
    i64 first_row;
    i64 n_rows;
    int first_tree;
    int n_trees;
};

// A weight, and a loss in two parts. Differences wrap round.
struct Amounts {
    u64 weight;
    u64 whole;
    u64 rest;
};

__device__ inline Amounts change_of(Amounts before, Amounts after) {
    return {after.weight - before.weight, after.whole - before.whole, after.rest - before.rest};
}

__device__ inline double weight_of(const RunningSums& running, i64 row) {
    return ceil((running.weights ? running.weights[row] : 1.0) * running.weight_scale);
}

__device__ inline double squared_error(const RunningSums& running, double difference) {
    const double error = fmin(fabs(difference), running.span) * running.error_scale;
    return error * error;
}

__device__ inline Amounts amounts_of(double weight, double error) {
    const double loss = error * weight, whole = floor(loss);
    return {(u64)weight, (u64)whole, (u64)((loss - whole) * (double)(1ull << LOSS_REST_BITS))};
}

__device__ inline Amounts squared_loss(const RunningSums& running, double weight, double difference) {
    return amounts_of(weight, squared_error(running, difference));
}

// For several outputs, of which `value(column)` gives the predicted values.
template <class Value>
__device__ inline Amounts output_loss(const RunningSums& running, i64 row, double weight, Value value) {
    double total = 0;
    for (int output = 0; output < running.n_outputs; output++) {
        const i64 cell = row * running.n_outputs + output;
        if (running.targets) {
            total += squared_error(running, value(output) - running.targets[cell]);
            continue;
        }
        const int first = running.output_starts[output];
        int best = first;
        for (int column = first + 1; column < running.output_starts[output + 1]; column++)
            if (value(column) > value(best)) best = column;
        if (best - first != running.classes[cell]) return {(u64)weight, (u64)weight, 0};
    }
    return amounts_of(weight, total / running.n_outputs);
}

__device__ inline void add_amounts(const RunningSums& running, int tree, int group, Amounts amounts) {
    const i64 copy = blockIdx.x % running.n_copies;
    u64* cells = running.totals + ((copy * running.n_trees + tree) * (running.n_groups + 1) + group) * 3;
    if (amounts.weight) atomicAdd(cells, amounts.weight);
    if (amounts.whole) atomicAdd(cells + 1, amounts.whole);
    if (amounts.rest) atomicAdd(cells + 2, amounts.rest);
}

// For a group that the whole warp shares.
__device__ inline void warp_add_amounts(const RunningSums& running, int tree, int group, Amounts mine) {
    const u64 rest = running.targets ? warp_sum(mine.rest) : 0;
    const Amounts all = {warp_sum(mine.weight), warp_sum(mine.whole), rest};
    if (lane_index() == 0) add_amounts(running, tree, group, all);
}

// The first maximum of a row's means. Sums that differ may have equal means.
__device__ inline int leading_class(const RunningSums& running, i64 row, int count) {
    int best = 0;
    double most = running.sums[row];
    for (int column = 1; column < running.width; column++) {
        const double sum = running.sums[column * running.n_rows + row];
        if (sum > most && sum / count > most / count) best = column, most = sum;
    }
    return best;
}

// The three kernels below:
//
// Threads  A thread per row of `given`, in whole warps. It takes the trees in order.
// Updates  running.sums, running.counts and running.totals

extern "C" __global__ void add_class_votes(Votes given, LeafValues leaves, RunningSums running) {
    const bool is_spare = thread_in_grid() >= given.n_rows;  // it stays for the warp's sums
    const i64 place = min(thread_in_grid(), given.n_rows - 1), row = given.first_row + place;
    const int truth = running.classes[row];
    const u64 weight = weight_of(running, row);
    int count = is_spare ? 0 : running.counts[row];
    int leader = count ? leading_class(running, row, count) : NO_VOTE;

    for (int i = 0; i < given.n_trees; i++) {
        const int tree = given.first_tree + i;
        const int vote = is_spare ? NO_VOTE : given.votes[place * given.n_trees + i];
        Amounts own = {0, 0, 0};
        if (vote != NO_VOTE) {
            int choice = vote;
            if (vote >= 0) {
                running.sums[vote * running.n_rows + row] += 1.0;
            } else {
                const double* shares = values_of(leaves, tree, vote);
                for (int column = 0; column < running.width; column++)
                    running.sums[column * running.n_rows + row] += shares[column];
                choice = first_maximum(shares, running.width);
            }
            own = {weight, choice != truth ? weight : 0, 0};
            const u64 before = count && leader != truth ? weight : 0;
            count++;
            if (vote != leader) leader = leading_class(running, row, count);
            const u64 after = leader != truth ? weight : 0;
            // Few votes change anything, so these atomics are rare.
            add_amounts(running, tree, truth, {count == 1 ? weight : 0, after - before, 0});
        }
        warp_add_amounts(running, tree, running.width, own);
    }
    if (!is_spare) running.counts[row] = count;
}

extern "C" __global__ void add_mean_votes(Votes given, LeafValues leaves, RunningSums running) {
    const bool is_spare = thread_in_grid() >= given.n_rows;
    const i64 place = min(thread_in_grid(), given.n_rows - 1), row = given.first_row + place;
    const double truth = running.targets[row], weight = weight_of(running, row);
    int count = is_spare ? 0 : running.counts[row];
    double sum = is_spare ? 0 : running.sums[row];
    Amounts before = count ? squared_loss(running, weight, sum / count - truth) : Amounts{0, 0, 0};

    for (int i = 0; i < given.n_trees; i++) {
        const int tree = given.first_tree + i;
        const int vote = is_spare ? NO_VOTE : given.votes[place * given.n_trees + i];
        Amounts own = {0, 0, 0}, after = before;
        if (vote != NO_VOTE) {
            const double value = *values_of(leaves, tree, vote);
            own = squared_loss(running, weight, value - truth);
            sum += value;
            count++;
            after = squared_loss(running, weight, sum / count - truth);
        }
        warp_add_amounts(running, tree, 0, change_of(before, after));
        warp_add_amounts(running, tree, 1, own);
        before = after;
    }
    if (!is_spare) running.counts[row] = count, running.sums[row] = sum;
}

extern "C" __global__ void add_output_votes(Votes given, LeafValues leaves, RunningSums running) {
    const bool is_spare = thread_in_grid() >= given.n_rows;
    const i64 place = min(thread_in_grid(), given.n_rows - 1), row = given.first_row + place;
    const double weight = weight_of(running, row);
    int count = is_spare ? 0 : running.counts[row];
    double* sums = running.sums + row;
    const auto mean = [&](int column) { return sums[column * running.n_rows] / count; };
    Amounts before = count ? output_loss(running, row, weight, mean) : Amounts{0, 0, 0};

    for (int i = 0; i < given.n_trees; i++) {
        const int tree = given.first_tree + i;
        const int vote = is_spare ? NO_VOTE : given.votes[place * given.n_trees + i];
        Amounts own = {0, 0, 0}, after = before;
        if (vote != NO_VOTE) {
            const double* values = values_of(leaves, tree, vote);
            own = output_loss(running, row, weight, [=](int column) { return values[column]; });
            for (int column = 0; column < running.width; column++) sums[column * running.n_rows] += values[column];
            count++;
            after = output_loss(running, row, weight, mean);
        }
        warp_add_amounts(running, tree, 0, change_of(before, after));
        warp_add_amounts(running, tree, 1, own);
        before = after;
    }
    if (!is_spare) running.counts[row] = count;
}

// Threads  A thread per row.
// Writes   means       (n_rows, width), NaN for a row without votes
// Updates  confusion   (width, width) weights by truth and prediction; null but for one output of classes
//          n_unscored  the rows without votes
extern "C" __global__ void finish_oob_sums(RunningSums running, double* __restrict__ means, u64* confusion,
                                        int* n_unscored) {
    const i64 row = thread_in_grid();
    if (row >= running.n_rows) return;
    const int count = running.counts[row];
    const double nan = __longlong_as_double(0x7ff8000000000000);
    for (int column = 0; column < running.width; column++) {
        const double sum = running.sums[column * running.n_rows + row];
        means[row * running.width + column] = count ? sum / count : nan;
    }
    if (!count) {
        atomicAdd(n_unscored, 1);
    } else if (confusion) {
        const i64 cell = (i64)running.classes[row] * running.width + leading_class(running, row, count);
        atomicAdd(confusion + cell, (u64)weight_of(running, row));
    }
}
