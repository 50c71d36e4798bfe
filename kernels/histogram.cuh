// Histograms of one candidate's staged codes.
//
// A histogram has planes: one for each class, or two for weight and weight times target, and one
// that counts rows when min_leaf_rows needs it. Lane i reads buckets 2i and 2i + 1 of a plane.
#include "criteria.cuh"
#include "staging.cuh"

static_assert(N_BUCKETS == 2 * WARP && (1 << ZOOM_BITS) == WARP, "a lane owns two buckets");

// Two groups of 32 buckets, each 2^shift codes wide.
struct Window {
    u32 first;
    u32 second;
    int shift;
};

__device__ inline Window window_over(CodeRange range) {
    const int shift = 32 - __clz((range.end - 1 - range.least) / N_BUCKETS);
    return {range.least, range.least + (WARP << shift), shift};
}

__device__ inline u32 bucket_start(Window window, int bucket) {
    return (bucket < WARP ? window.first : window.second) + (bucket % WARP << window.shift);
}

// A lane's two buckets of a plane, and the plane's sums outside the window.
template <class Count>
struct Plane {
    Count even, odd, below, above, missing;
};

struct PlaneRange {
    int first, last;
};

__device__ inline PlaneRange planes_of(TargetRange range) {
    return BY_MEANS ? PlaneRange{0, 1} : PlaneRange{(int)range.low, (int)range.high};
}

// One warp's histogram of a span, in shared memory. Planes are counted when first read, CLASS_TILE
// classes at a time.
//
// Shared   4 * SHARED_CELLS * (1 + CLASS_TILE) bytes for each warp, where `planes` is the tile
// Holds    Cells are 32 bits. Regression and two classes need a span's weight to stay below 2^16,
//          which for 4,096 rows would take an average of 16 draws each.
struct SpanHistogram {
    typedef u32 Count;
    // Most rows of a zoom lie outside its window, so each lane has cells of its own for them.
    static constexpr int BELOW = N_BUCKETS, ABOVE = BELOW + WARP, MISSING = ABOVE + WARP;
    static_assert(MISSING < SHARED_CELLS && SHARED_CELLS % 4 == 0, "a plane holds every cell");

    const Row* rows;
    const u16* codes;
    int n_rows;
    Window window;
    int tile;
    bool counts_rows;
    u32* cells;
    int first_counted;

    __device__ SpanHistogram(const Batch& batch, const Span& span, int draw, Window window)
        : rows(span.rows), codes(staged_codes(batch, span, draw)), n_rows(span.n_rows),
          window(window),
          tile(CRITERION == TWO_CLASS_GINI ? 1 : REGRESSION ? 2 : min(batch.n_classes, CLASS_TILE)),
          counts_rows(batch.min_leaf_rows > 1),
          cells((u32*)dynamic_shared + warp_in_block() * (tile + counts_rows) * SHARED_CELLS),
          first_counted(-tile) {
        if (BY_MEANS) count(0);
    }

    __device__ Plane<u32> plane(int index) {
        if (CRITERION == TWO_CLASS_GINI) {  // both planes share a cell
            const Plane<u32> both = read(0);
            const auto half = [=](u32 cell) { return index ? cell >> 16 : cell & 0xffff; };
            return {half(both.even), half(both.odd), half(both.below), half(both.above), half(both.missing)};
        }
        if (!BY_MEANS && (u32)(index - first_counted) >= tile) count(index);
        return read(index - first_counted);
    }

    // Call `plane` first.
    __device__ Plane<u32> row_counts() const { return read(tile); }

   private:
    __device__ Plane<u32> read(int stored) const {
        const u32* plane = cells + stored * SHARED_CELLS;
        const uint2 pair = ((const uint2*)plane)[lane_index()];
        return {pair.x, pair.y, warp_sum(plane[BELOW + lane_index()]),
                warp_sum(plane[ABOVE + lane_index()]), plane[MISSING]};
    }

    __device__ int cell_of(u32 code) const {
        const u32 bucket = code < window.second ? (code - window.first) >> window.shift
                                                : WARP + ((code - window.second) >> window.shift);
        if (code == MISSING_CODE) return MISSING;
        if (bucket < N_BUCKETS) return bucket;
        return (code < window.first ? BELOW : ABOVE) + lane_index();
    }

    __device__ void add(Row row, u32 code) {
        u32* cell = cells + cell_of(code);
        if (CRITERION == TWO_CLASS_GINI) {
            atomicAdd(cell, (u32)row.weight * (1 + (row.target << 16)));
        } else if (REGRESSION) {
            atomicAdd(cell, (u32)row.weight);
            atomicAdd(cell + SHARED_CELLS, (u32)row.weight * row.target);
        } else if ((u32)(row.target - first_counted) < tile) {
            atomicAdd(cell + (row.target - first_counted) * SHARED_CELLS, (u32)row.weight);
        }
        if (counts_rows) atomicAdd(cell + tile * SHARED_CELLS, 1u);
    }

    __device__ void count(int first_plane) {
        first_counted = first_plane;
        __syncwarp();  // the last histogram has been read
        for (int i = lane_index(); i < (tile + counts_rows) * (SHARED_CELLS / 4); i += WARP)
            ((uint4*)cells)[i] = make_uint4(0, 0, 0, 0);
        __syncwarp();
        for (int first = lane_index(); first < n_rows; first += STREAM_STEPS * WARP) {
            Row row[STREAM_STEPS];
            u32 code[STREAM_STEPS];
#pragma unroll
            for (int step = 0; step < STREAM_STEPS; ++step)
                if (const int i = first + step * WARP; i < n_rows)
                    row[step] = rows[i], code[step] = codes[i];
#pragma unroll
            for (int step = 0; step < STREAM_STEPS; ++step)
                if (first + step * WARP < n_rows) add(row[step], code[step]);
        }
        __syncwarp();
    }
};

// The sum of a large node's span histograms, in global memory: (n_planes, GLOBAL_CELLS).
struct NodeHistogram {
    typedef u64 Count;
    static constexpr int BELOW = N_BUCKETS, ABOVE = BELOW + 1, MISSING = ABOVE + 1;
    static_assert(MISSING < GLOBAL_CELLS, "a plane holds every cell");

    u64* cells;
    int row_plane;

    // Histogram number `index` of many that lie end to end.
    __device__ NodeHistogram(const Batch& batch, u64* all, i64 index)
        : row_plane(BY_MEANS ? 2 : batch.n_classes) {
        cells = all + index * (row_plane + (batch.min_leaf_rows > 1)) * GLOBAL_CELLS;
    }

    __device__ Plane<u64> plane(int index) const {
        const u64* plane = cells + index * GLOBAL_CELLS;
        return {plane[2 * lane_index()], plane[2 * lane_index() + 1], plane[BELOW], plane[ABOVE],
                plane[MISSING]};
    }

    __device__ Plane<u64> row_counts() const { return plane(row_plane); }

    __device__ void add(int index, Plane<u32> part) {
        u64* plane = cells + index * GLOBAL_CELLS;
        const int lane = lane_index();
        const u32 outside = lane == 0 ? part.below : lane == 1 ? part.above : part.missing;
        if (part.even) atomicAdd(plane + 2 * lane, (u64)part.even);
        if (part.odd) atomicAdd(plane + 2 * lane + 1, (u64)part.odd);
        if (lane < 3 && outside) atomicAdd(plane + BELOW + lane, (u64)outside);
    }
};
