// Sorts every column of a column-major table of unsigned keys, all columns in the same launches.
// Macros: Key; SORT_TILE, the keys that a block of the radix sort owns.
#include "common.cuh"

constexpr int DIGIT_BITS = 8;
constexpr int N_DIGITS = 1 << DIGIT_BITS;  // and threads in a block: each looks after one digit
constexpr int N_WARPS = N_DIGITS / WARP;
constexpr int KEYS_PER_THREAD = SORT_TILE / N_DIGITS;

// For short columns. A thread owns one key, and counts the keys that belong before it.
extern "C" __global__ void sort_short_columns(
    const Key* __restrict__ keys, int n_rows, int n_cells, Key* __restrict__ sorted) {
    int cell = thread_in_grid();
    if (cell >= n_cells) return;
    int first = cell - cell % n_rows, place = first;
    Key key = keys[cell];
    for (int other = first; other < first + n_rows; ++other)
        place += other < cell ? keys[other] <= key : keys[other] < key;
    sorted[place] = key;
}

__device__ inline int digit_of(Key key, int shift) { return (key >> shift) % N_DIGITS; }

// A block's keys, and its thread's entry in an array of shape (n_columns, N_DIGITS, n_tiles).
struct SortTile {
    int first, size;
    i64 entry;

    __device__ SortTile(int n_rows, int n_tiles) {
        int column = blockIdx.x / n_tiles, tile = blockIdx.x % n_tiles;
        first = column * n_rows + tile * SORT_TILE;
        size = min(n_rows - tile * SORT_TILE, SORT_TILE);
        entry = ((i64)column * N_DIGITS + threadIdx.x) * n_tiles + tile;
    }
};

// Counts each tile's digits. The running total of `counts` is then where each tile's keys of each
// digit end in the next order of the table.
extern "C" __global__ void __launch_bounds__(N_DIGITS) count_digits(
    const Key* __restrict__ keys, int n_rows, int n_tiles, int shift, int* __restrict__ counts) {
    __shared__ int tile_counts[N_DIGITS];
    SortTile tile(n_rows, n_tiles);
    tile_counts[threadIdx.x] = 0;
    Key own[KEYS_PER_THREAD];
#pragma unroll
    for (int i = 0; i < KEYS_PER_THREAD; ++i) {
        int index = i * N_DIGITS + threadIdx.x;
        own[i] = index < tile.size ? keys[tile.first + index] : 0;
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < KEYS_PER_THREAD; ++i)
        if (i * N_DIGITS + (int)threadIdx.x < tile.size)
            atomicAdd(&tile_counts[digit_of(own[i], shift)], 1);
    __syncthreads();
    counts[tile.entry] = tile_counts[threadIdx.x];
}

// The active lanes that hold this lane's digit. Unlike __match_any_sync, ballots take no longer
// when the digits all differ.
__device__ inline u32 lanes_with_digit(int digit, bool active) {
    u32 lanes = __ballot_sync(ALL_LANES, active);
#pragma unroll
    for (int bit = 0; bit < DIGIT_BITS; ++bit) {
        bool set = digit >> bit & 1;
        u32 with_bit = __ballot_sync(ALL_LANES, set);
        lanes &= set ? with_bit : ~with_bit;
    }
    return lanes;
}

// One stable pass. A warp ranks a stretch of the tile, 32 keys at a time. The block then puts the
// tile in order on chip, so that keys of one digit are written together.
extern "C" __global__ void __launch_bounds__(N_DIGITS) move_by_digit(
    const Key* __restrict__ keys, int n_rows, int n_tiles, int shift,
    const int* __restrict__ ends, Key* __restrict__ moved) {
    __shared__ Key ordered[SORT_TILE];
    __shared__ u16 starts[N_WARPS][N_DIGITS];  // first counts, then places in `ordered`
    __shared__ int offsets[N_DIGITS];          // from a place in `ordered` to one in `moved`
    __shared__ int warp_totals[N_WARPS];
    SortTile tile(n_rows, n_tiles);
    int warp = warp_in_block(), lane = lane_index();
    int stretch = warp * KEYS_PER_THREAD * WARP;
    int n_left = tile.size - stretch - lane;  // this thread has key i if i * WARP is below this
    int end = ends[tile.entry];

    Key own[KEYS_PER_THREAD];
    int ranks[KEYS_PER_THREAD];  // among the warp's keys of the same digit
#pragma unroll
    for (int i = 0; i < KEYS_PER_THREAD; ++i)
        own[i] = i * WARP < n_left ? keys[tile.first + stretch + i * WARP + lane] : 0;
    for (int digit = lane; digit < N_DIGITS; digit += WARP) starts[warp][digit] = 0;
    __syncwarp();
#pragma unroll
    for (int i = 0; i < KEYS_PER_THREAD; ++i) {
        if (stretch + i * WARP >= tile.size) break;
        int digit = digit_of(own[i], shift);
        u32 peers = lanes_with_digit(digit, i * WARP < n_left);
        ranks[i] = starts[warp][digit] + lanes_before(peers);
        __syncwarp();  // all peers read the count before the last of them raises it
        if (peers >> lane == 1) starts[warp][digit] = ranks[i] + 1;
        __syncwarp();
    }
    __syncthreads();

    int count = 0;
    for (int other = 0; other < N_WARPS; ++other) count += starts[other][threadIdx.x];
    int start = warp_running_sum(count) - count;
    if (lane == WARP - 1) warp_totals[warp] = start + count;
    __syncthreads();
    for (int other = 0; other < warp; ++other) start += warp_totals[other];
    offsets[threadIdx.x] = end - count - start;
    for (int other = 0; other < N_WARPS; ++other) {
        int warp_count = starts[other][threadIdx.x];
        starts[other][threadIdx.x] = start;
        start += warp_count;
    }
    __syncthreads();

#pragma unroll
    for (int i = 0; i < KEYS_PER_THREAD; ++i)
        if (i * WARP < n_left) ordered[starts[warp][digit_of(own[i], shift)] + ranks[i]] = own[i];
    __syncthreads();
#pragma unroll 4
    for (int place = threadIdx.x; place < tile.size; place += N_DIGITS) {
        Key key = ordered[place];
        moved[offsets[digit_of(key, shift)] + place] = key;
    }
}
