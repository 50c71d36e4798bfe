// Bound the distances from each query to each group of GROUP_ROWS consecutive points, in float32.
//
// With q and r a centred query and point, and `kept` one less the relative margin,
//     score = kept * |r|^2 - 2 q.r      and      floor = kept * |q|^2 - the absolute margin
// add up to no more than their squared distance. _backends/screening.py proves it.
#include "neighbors/points.cuh"

constexpr int SIDE = 16;          // a block is SIDE groups by SIDE sets of queries
constexpr int THREAD_POINTS = 8;  // a thread scores these against THREAD_QUERIES at a time
constexpr int TILE_POINTS = SIDE * THREAD_POINTS, TILE_QUERIES = SIDE * THREAD_QUERIES;
constexpr int N_TILES = GROUP_ROWS / THREAD_POINTS;  // the tiles that make up a block's groups
constexpr int SPAN_ROWS = SIDE * GROUP_ROWS;         // the rows of those groups
constexpr int N_THREADS = SIDE * SIDE;

// Find a centre that outliers do not move: each column's median over evenly spaced points.
//
// Threads  A block per column, of n_samples <= min(n_rows, 1024) threads.
// Writes   centre  (n_features,)
// Shared   8 * n_samples bytes
extern "C" __global__ void find_centre(
    const double* points, double* centre, int n_rows, int n_features) {
    double* samples = (double*)dynamic_shared;
    const int column = blockIdx.x, n_samples = blockDim.x, mine = threadIdx.x;
    const i64 row = (i64)mine * n_rows / n_samples;
    const double value = samples[mine] = points[point_start(row, n_features) + column * WARP];
    __syncthreads();
    int rank = 0;
    for (int i = 0; i < n_samples; ++i)
        rank += i < mine ? samples[i] <= value : samples[i] < value;
    if (rank == n_samples / 2) centre[column] = value;
}

// Write a centred row times `factor` into one slot of a tile (depth, width), padded with zeros.
// Returns the row's squared length.
__device__ inline double pack_row(
    const double* __restrict__ points, const double* __restrict__ centre, i64 row, int n_features,
    float factor, float* __restrict__ slot, int depth, int width) {
    double length = 0;
#pragma unroll 4
    for (int column = 0; column < n_features; ++column) {
        const double value = points[point_start(row, n_features) + column * WARP];
        const float centred = (float)((value - centre[column]) * SCREEN_GAIN);
        slot[column * width] = centred * factor;
        length += (double)centred * centred;
    }
    for (int column = n_features; column < depth; ++column) slot[column * width] = 0;
    return length;
}

// Lay out the points for screen_groups, so that each of its threads meets one group's rows.
//
// Threads  One per row, padded to a multiple of SPAN_ROWS; no more.
// Writes   tiles    (padded rows / TILE_POINTS, depth, TILE_POINTS)
//          lengths  (padded rows / TILE_POINTS, TILE_POINTS)  kept * |r|^2; infinite for padding
extern "C" __global__ void pack_points(
    const double* points, const double* centre, float* tiles, float* lengths, double kept,
    int n_rows, int n_features, int depth) {
    const i64 row = thread_in_grid(), group = row / GROUP_ROWS;
    const i64 tile = group / SIDE * N_TILES + row % GROUP_ROWS / THREAD_POINTS;
    const int slot = row % THREAD_POINTS / 4 * (4 * SIDE) + group % SIDE * 4 + row % 4;
    const double length = pack_row(
        points, centre, row, row < n_rows ? n_features : 0, 1,
        tiles + tile * depth * TILE_POINTS + slot, depth, TILE_POINTS);
    lengths[tile * TILE_POINTS + slot] =
        row < n_rows ? (float)(kept * length) : __uint_as_float(FLOAT_EXPONENT);
}

// Lay out -2 q for screen_groups.
//
// Threads  One per query, padded to a multiple of TILE_QUERIES; no more.
// Writes   tiles   (padded queries / TILE_QUERIES, depth, TILE_QUERIES)
//          floors  (padded queries,)
extern "C" __global__ void pack_queries(
    const double* queries, const double* centre, float* tiles, double* floors, double kept,
    double absolute_margin, int n_queries, int n_features, int depth) {
    const i64 query = thread_in_grid(), tile = query / TILE_QUERIES;
    const double length = pack_row(
        queries, centre, query, query < n_queries ? n_features : 0, -2,
        tiles + tile * depth * TILE_QUERIES + query % TILE_QUERIES, depth, TILE_QUERIES);
    floors[query] = kept * length - absolute_margin;
}

// A thread's share of one line of a tile: four values in every 4 * SIDE.
template <int N>
__device__ inline void read_share(const float4* line, int place, float (&values)[N]) {
#pragma unroll
    for (int i = 0; i < N / 4; ++i) {
        const float4 four = line[i * SIDE + place];
        values[4 * i] = four.x, values[4 * i + 1] = four.y;
        values[4 * i + 2] = four.z, values[4 * i + 3] = four.w;
    }
}

// STAGE_DEPTH lines of a tile, on their way from global to shared memory through registers.
template <int WIDTH>
class Stage {
public:
    static constexpr int SIZE = STAGE_DEPTH * WIDTH / 4;

    __device__ void fetch(const float4* from) {
#pragma unroll
        for (int i = 0; i < SIZE / N_THREADS; ++i) held[i] = from[i * N_THREADS + threadIdx.x];
    }

    __device__ void store(float4* to) const {
#pragma unroll
        for (int i = 0; i < SIZE / N_THREADS; ++i) to[i * N_THREADS + threadIdx.x] = held[i];
    }

private:
    float4 held[SIZE / N_THREADS];
};

// Find each query's least score in each group.
//
// Threads  n_query_tiles * n_groups / SIDE blocks of N_THREADS. A block multiplies one tile of
//          queries by N_TILES tiles of points. A thread keeps the least scores of its queries in
//          its one group, so threads exchange no results.
// Reads    query_tiles, point_tiles, lengths  as packed above; depth is a multiple of STAGE_DEPTH
// Writes   minima  (n_query_tiles * TILE_QUERIES, n_groups)
extern "C" __global__ void __launch_bounds__(N_THREADS, 16 / THREAD_QUERIES) screen_groups(
    const float* query_tiles, const float* point_tiles, const float* lengths, float* minima,
    int n_query_tiles, int n_groups, int depth) {
    using Queries = Stage<TILE_QUERIES>;
    using Points = Stage<TILE_POINTS>;
    // Two stages take turns: one is multiplied while the next is fetched.
    __shared__ float4 query_stages[2][Queries::SIZE], point_stages[2][Points::SIZE];
    __shared__ float4 span_lengths[SPAN_ROWS / 4];

    // Lanes 1 or 2 apart read the same 16 bytes, which halves the cost of a shared load.
    const int lane = lane_index(), warp = warp_in_block();
    const int group = warp % 2 * 8 + lane / 2 % 8;
    const int query_set = warp / 2 * 4 + lane / 16 * 2 + lane % 2;

    const i64 query_tile = blockIdx.x % n_query_tiles, span = blockIdx.x / n_query_tiles;
    const int n_stages = max(depth / STAGE_DEPTH, 1);  // spares the code for an empty loop
    const float4* queries = (const float4*)query_tiles + query_tile * n_stages * Queries::SIZE;
    const float4* points = (const float4*)point_tiles + span * N_TILES * n_stages * Points::SIZE;

    Queries next_queries;
    Points next_points;
    next_queries.fetch(queries);
    next_points.fetch(points);
    for (int i = threadIdx.x; i < SPAN_ROWS / 4; i += N_THREADS)
        span_lengths[i] = ((const float4*)lengths)[span * (SPAN_ROWS / 4) + i];
    __syncthreads();

    float least[THREAD_QUERIES];
#pragma unroll
    for (int i = 0; i < THREAD_QUERIES; ++i) least[i] = __uint_as_float(FLOAT_EXPONENT);

    int turn = 0;
#pragma unroll 1
    for (int tile = 0; tile < N_TILES; ++tile) {
        float scores[THREAD_QUERIES][THREAD_POINTS], q[THREAD_QUERIES], r[THREAD_POINTS];
        read_share(span_lengths + tile * TILE_POINTS / 4, group, r);
#pragma unroll
        for (int i = 0; i < THREAD_QUERIES; ++i)
#pragma unroll
            for (int j = 0; j < THREAD_POINTS; ++j) scores[i][j] = r[j];

#pragma unroll 1
        for (int stage = 1; stage <= n_stages; ++stage, turn ^= 1) {
            // The barrier of the stage before ended all reads of this turn's buffers.
            next_queries.store(query_stages[turn]);
            next_points.store(point_stages[turn]);
            // Before the barrier, and without __restrict__, the compiler cannot put these off.
            if (stage < n_stages || tile + 1 < N_TILES) points += Points::SIZE;
            next_queries.fetch(queries + (stage < n_stages ? stage : 0) * Queries::SIZE);
            next_points.fetch(points);
            __syncthreads();
#pragma unroll
            for (int line = 0; line < STAGE_DEPTH; ++line) {
                read_share(query_stages[turn] + line * TILE_QUERIES / 4, query_set, q);
                read_share(point_stages[turn] + line * TILE_POINTS / 4, group, r);
#pragma unroll
                for (int i = 0; i < THREAD_QUERIES; ++i)
#pragma unroll
                    for (int j = 0; j < THREAD_POINTS; ++j)
                        scores[i][j] = fmaf(q[i], r[j], scores[i][j]);
            }
        }
#pragma unroll
        for (int i = 0; i < THREAD_QUERIES; ++i)
#pragma unroll
            for (int j = 0; j < THREAD_POINTS; ++j) least[i] = fminf(least[i], scores[i][j]);
    }
#pragma unroll
    for (int i = 0; i < THREAD_QUERIES; ++i) {
        const i64 query = query_tile * TILE_QUERIES + i / 4 * (4 * SIDE) + query_set * 4 + i % 4;
        minima[query * n_groups + span * SIDE + group] = least[i];
    }
}
