// Turns a table into column-major keys, keys into codes, and codes back to row-major.
// Macros: Key; TILE_ROWS by TILE_COLUMNS, the cells that a block of TILE_THREADS transposes.
#include "common.cuh"
#include "values.cuh"

// A 2-D view of a buffer. Its start and strides count cells.
struct Window {
    i64 start;
    i64 row_stride;
    i64 column_stride;
};

// Copies `load(index, column)` from one window to another through a tile on chip, so that
// both are walked in their own order. Blocks run across the columns first.
template <class Cell, class Load>
__device__ inline void copy_tile(
    int n_rows, int n_columns, Window from, Load load, Window to, Cell* target) {
    __shared__ Cell tile[TILE_COLUMNS][TILE_ROWS + (sizeof(Cell) < 4 ? 2 : 1)];
    int n_across = (n_columns + TILE_COLUMNS - 1) / TILE_COLUMNS;
    int first_row = blockIdx.x / n_across * TILE_ROWS;
    int first_column = blockIdx.x % n_across * TILE_COLUMNS;
    auto walk = [&](Window window, auto visit) {
        bool by_rows = window.column_stride < window.row_stride;
#pragma unroll
        for (int step = 0; step < TILE_ROWS * TILE_COLUMNS; step += TILE_THREADS) {
            u32 cell = step + threadIdx.x;
            int down = by_rows ? cell / TILE_COLUMNS : cell % TILE_ROWS;
            int across = by_rows ? cell % TILE_COLUMNS : cell / TILE_ROWS;
            int row = first_row + down, column = first_column + across;
            i64 index = window.start + row * window.row_stride + column * window.column_stride;
            if (row < n_rows && column < n_columns) visit(tile[across][down], index, column);
        }
    };
    walk(from, [&](Cell& cell, i64 index, int column) { cell = load(index, column); });
    __syncthreads();
    walk(to, [&](Cell& cell, i64 index, int) { target[index] = cell; });
}

// Raises `*infinite` to `n_columns_left - column` for each column that holds infinity, so that
// the first of them gives the greatest number.
extern "C" __global__ void __launch_bounds__(TILE_THREADS) load_keys(
    int n_rows, int n_columns, const u8* __restrict__ values, Window from, Format format,
    Key* __restrict__ keys, Window to, int n_columns_left, int* __restrict__ infinite) {
    int found = 0;
    auto load = [&](i64 index, int column) {
        Key bits = load_bits<Key>(values, index, format);
        if (format.kind == 'f' && (bits & ~sign_bit<Key>(format)) == infinity_bits<Key>(format))
            found = max(found, n_columns_left - column);
        return key_of(bits, format);
    };
    copy_tile(n_rows, n_columns, from, load, to, keys);
    if (found) atomicMax(infinite, found);
}

extern "C" __global__ void __launch_bounds__(TILE_THREADS) store_codes(
    int n_rows, int n_columns, const u16* __restrict__ by_column, Window from,
    u16* __restrict__ codes, Window to) {
    copy_tile(n_rows, n_columns, from, [&](i64 index, int) { return by_column[index]; }, to, codes);
}

constexpr int N_SAMPLES = 4096;
constexpr int CODES_PER_SAMPLE = (MISSING_CODE + 1) / N_SAMPLES;

// Skips slots, since a binary search's power-of-two strides would all meet in one bank.
__device__ constexpr int sample_slot(u32 sample) { return sample + sample / 32 + sample / 1024; }

// Finds each key's code: the last one whose entry in `low_keys`, (n_columns, n_codes), is not above
// it. A block owns `tile_size` rows of a column. It searches a sample of the entries on chip, which
// leaves one cache line to search in memory.
extern "C" __global__ void find_codes(
    const Key* __restrict__ keys, int n_rows, int tile_size, int n_tiles, Format format,
    const Key* __restrict__ low_keys, int n_codes, const int* __restrict__ n_used,
    u16* __restrict__ codes) {
    __shared__ Key samples[sample_slot(N_SAMPLES)];
    int column = blockIdx.x / n_tiles, start = blockIdx.x % n_tiles * tile_size;
    const Key* lows = low_keys + column * n_codes;
    int n_lows = n_used[column], n_samples = (n_lows + CODES_PER_SAMPLE - 1) / CODES_PER_SAMPLE;
    for (int i = threadIdx.x; i < n_samples; i += blockDim.x)
        samples[sample_slot(i)] = lows[i * CODES_PER_SAMPLE];
    __syncthreads();

    for (int row = start + threadIdx.x; row < min(start + tile_size, n_rows); row += blockDim.x) {
        Key key = keys[column * n_rows + row];
        int sample = 0;
        for (int n_left = n_samples; n_left > 1; n_left -= n_left / 2)
            if (samples[sample_slot(sample + n_left / 2)] <= key) sample += n_left / 2;
        int code = sample * CODES_PER_SAMPLE;
#pragma unroll
        for (int step = CODES_PER_SAMPLE / 2; step > 0; step /= 2)
            if (code + step < n_lows && lows[code + step] <= key) code += step;
        codes[column * n_rows + row] = is_missing(key, format) ? MISSING_CODE : code;
    }
}

// Gives every cell of a sparse table its column's base code. A thread owns `tile_size` rows of one
// column, and its neighbours own the next columns.
extern "C" __global__ void fill_codes(
    int n_rows, int n_columns, int tile_size, const u16* __restrict__ bases,
    u16* __restrict__ codes) {
    i64 thread = thread_in_grid(), start = thread / n_columns * tile_size;
    int column = thread % n_columns;
    u16 base = bases[column];
    for (i64 row = start; row < start + tile_size && row < n_rows; row++)
        codes[row * n_columns + column] = base;
}

// Gives each stored entry of a sparse table its code: the base plus its step, modulo 2**16.
// A thread owns an entry. Column j has entries starts[j] : starts[j + 1], no two in one row.
extern "C" __global__ void add_entries(
    int n_columns, const i64* __restrict__ starts, const int* __restrict__ rows,
    const u16* __restrict__ steps, const u16* __restrict__ bases, u16* __restrict__ codes) {
    i64 entry = thread_in_grid();
    if (entry >= starts[n_columns]) return;
    int column = 0;
    for (int n_left = n_columns; n_left > 1; n_left -= n_left / 2)
        if (starts[column + n_left / 2] <= entry) column += n_left / 2;
    codes[(i64)rows[entry] * n_columns + column] = bases[column] + steps[entry];
}
