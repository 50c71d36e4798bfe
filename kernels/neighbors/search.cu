// Pick each query's nearest points by exact distance, from the groups that the screen lets pass.
#include "neighbors/points.cuh"

constexpr int NO_ROW = 0x7fffffff;
constexpr int LANE_ROWS = GROUP_ROWS / WARP;

struct Neighbor {
    double distance;  // squared
    i64 row;
};

__device__ inline bool is_before(Neighbor a, Neighbor b) {
    return a.distance < b.distance || (a.distance == b.distance && a.row < b.row);
}

// One warp's search for one query. All lanes call every method together.
class Search {
public:
    const double* query;
    const double* points;
    int n_rows, n_features, k;
    i64 own_row;        // not a neighbour
    Neighbor* nearest;  // the best k so far, in order, in shared memory

    __device__ Neighbor worst() const { return nearest[k - 1]; }

    __device__ void measure_group(int group) {
        const i64 first = (i64)group * GROUP_ROWS + lane_index();
        const double* rows[LANE_ROWS];
        double distances[LANE_ROWS] = {};
#pragma unroll
        for (int i = 0; i < LANE_ROWS; ++i)
            rows[i] = points + point_start(min(first + i * WARP, (i64)n_rows - 1), n_features);
#pragma unroll 8
        for (int column = 0; column < n_features; ++column) {
#pragma unroll
            for (int i = 0; i < LANE_ROWS; ++i) {
                const double gap = __ldg(rows[i] + column * WARP) - __ldg(query + column * WARP);
                distances[i] += gap * gap;
            }
        }
#pragma unroll
        for (int i = 0; i < LANE_ROWS; ++i) {
            const Neighbor mine = {distances[i], first + i * WARP};
            bool waits = mine.row < n_rows && mine.row != own_row;
            while (const u32 lanes = __ballot_sync(ALL_LANES, waits && is_before(mine, worst()))) {
                const int lane = __ffs(lanes) - 1;
                const double distance = __shfl_sync(ALL_LANES, mine.distance, lane);
                insert({distance, mine.row - lane_index() + lane});
                waits &= lane != lane_index();
            }
        }
    }

private:
    // Works from the end of the list, moving WARP entries at a time one place back.
    __device__ void insert(Neighbor entry) {
        bool goes_further = true;
        for (int place = k - 1 - lane_index(); __all_sync(ALL_LANES, goes_further); place -= WARP) {
            const bool changes = place >= 0 && is_before(entry, nearest[place]);
            goes_further = place > 0 && is_before(entry, nearest[place - 1]);
            const Neighbor moved = goes_further ? nearest[place - 1] : entry;
            __syncwarp();
            if (changes) nearest[place] = moved;
            __syncwarp();
        }
    }
};

// Each lane finds the least score among its groups. Returns the count-th least of those, or the
// greatest: a cheap threshold that few more than `count` groups reach.
__device__ inline float promising_score(const float* minima, int n_groups, int count) {
    float least = __uint_as_float(FLOAT_EXPONENT);
#pragma unroll 8
    for (int group = lane_index(); group < n_groups; group += WARP)
        least = fminf(least, minima[group]);
    int n_lower = 0;
    for (int lane = 0; lane < WARP; ++lane) n_lower += __shfl_sync(ALL_LANES, least, lane) < least;
    return warp_max(n_lower < count ? least : -__uint_as_float(FLOAT_EXPONENT));
}

// Find the k nearest points of each query, nearest first. Ties go to the lower row.
//
// Threads  A warp per query. It measures the most promising groups first, which bounds the k-th
//          distance, and then every other group whose score allows a point within that bound.
// Reads    queries, points  laid out as point_start says
//          minima           (n_queries, n_groups)  n_groups is a multiple of 4
//          floors           (n_queries,)           see screening.cu
//          own_rows         the row of the first query among the points, or -1 if they are others
// Writes   distances, indices  (n_queries, k); distances are divided by `gain`
// Shared   k Neighbors per warp
// Holds    A squared distance is the sum, in column order, of the squared differences.
extern "C" __global__ void select_neighbors(
    const double* queries, const double* points, const float* __restrict__ minima,
    const double* floors, double* distances, i64* indices, double gain, int own_rows,
    int n_queries, int n_rows, int n_features, int n_groups, int k) {
    const i64 query = warp_in_grid();
    if (query >= n_queries) return;
    Search search = {
        queries + point_start(query, n_features), points, n_rows, n_features, k,
        own_rows < 0 ? -1 : own_rows + query, (Neighbor*)dynamic_shared + warp_in_block() * k};
    const float infinity = __uint_as_float(FLOAT_EXPONENT);
    for (int i = lane_index(); i < k; i += WARP) search.nearest[i] = {infinity, NO_ROW};
    __syncwarp();

    minima += query * n_groups;
    const double floor = floors[query];
    const float promising = promising_score(minima, n_groups, k + 1);
    // Rounding keeps order, so a float32 score within the float64 limit is within this one.
    float limit = infinity;
    int n_useful = (n_rows + GROUP_ROWS - 1) / GROUP_ROWS;
#pragma unroll 1
    for (int sweep = 0; sweep < 2; ++sweep) {
        for (int start = 0; start < n_useful; start += 4 * WARP) {
            const int first = start + 4 * lane_index();
            const float4 four = *(const float4*)(minima + min(first, n_groups - 4));
            const float scores[] = {four.x, four.y, four.z, four.w};
            for (int done = -1;;) {
                int mine = NO_ROW;
#pragma unroll
                for (int i = 3; i >= 0; --i) {
                    const bool passes = scores[i] <= limit && (scores[i] > promising) == sweep;
                    if (passes && first + i > done && first + i < n_useful) mine = first + i;
                }
                const u32 lanes = __ballot_sync(ALL_LANES, mine != NO_ROW);
                if (!lanes) break;
                done = __shfl_sync(ALL_LANES, mine, __ffs(lanes) - 1);
                search.measure_group(done);
                const Neighbor worst = search.worst();
                limit = (float)(worst.distance * (SCREEN_GAIN * SCREEN_GAIN) - floor);
                // With k copies of the query in hand, only an earlier copy can displace one.
                if (worst.distance == 0) n_useful = worst.row / GROUP_ROWS;
            }
        }
    }
    for (int i = lane_index(); i < k; i += WARP) {
        distances[query * k + i] = sqrt(search.nearest[i].distance) / gain;
        indices[query * k + i] = search.nearest[i].row;
    }
}
