// Histograms of one candidate's staged codes.
//
// A histogram has planes: one for each class, or one for weight and one for weight times each channel's
// target, and one that counts rows when min_leaf_rows needs it. Lane i reads buckets 2i and 2i + 1 of a plane.
#include "grow/criteria.cuh"
#include "grow/staging.cuh"

static_assert(N_BUCKETS == 2 * WARP && (1 << ZOOM_BITS) == WARP, "a lane owns two buckets");

// Two groups of 32 buckets, each 2^shift codes wide.
struct Window {
    u32 first;
    u32 second;
    int shift;
};

__device__ inline Window window_from(u32 first, int shift) { return {first, first + (WARP << shift), shift}; }
__device__ inline bool is_empty(Window window) { return window.first == MISSING_CODE; }

// The window over a candidate's range. A random cut is the cut after its window's first bucket.
__device__ inline Window first_window(const Batch& batch, const Node& node, int candidate, CodeRange range) {
    if (range.end() == 0) return window_from(MISSING_CODE, 0);
    if (RANDOM_CUTS) return window_from(random_cut(batch, node, candidate, range), 0);
    return window_from(range.least(), 32 - __clz((range.end() - 1 - range.least()) / N_BUCKETS));
}

__device__ inline u32 bucket_start(Window window, int bucket) {
    return (bucket < WARP ? window.first : window.second) + (bucket % WARP << window.shift);
}

// A lane's two buckets of a plane, and the plane's sums outside the window.
template <class Count>
struct Plane {
    Count even, odd, below, above, missing;

    template <class Change>
    __device__ Plane<Sum> joined(const Plane& other, Change change) const {
        return {change(even, other.even), change(odd, other.odd), change(below, other.below),
                change(above, other.above), change(missing, other.missing)};
    }
};

struct PlaneRange {
    int first, last;
};

// The planes that may hold anything. Where they come in pairs, planes 2i and 2i + 1 count as i.
__device__ inline PlaneRange planes_of(const Batch& batch, const Scale& scale, bool paired) {
    const PlaneRange planes = BY_MEANS ? PlaneRange{0, SEVERAL ? batch.n_channels : 1} : PlaneRange{(int)low_of(scale.extremes), (int)scale.extremes.high};
    return {planes.first >> paired, planes.last >> paired};
}

__device__ inline u32 half_of(u32 pair, int half) { return half ? pair >> 16 : pair & 0xffff; }

// One warp's histogram of a span, in shared memory, where only 32-bit atomics are native. A cell
// has CLASS_WORDS words for classes, and further classes are counted when first read. Or it has
// MEAN_WORDS for the two planes of means: both in one, one each, or the second in two. Several outputs
// have that second plane for each channel of a group, and further groups are counted when first read.
//
// Holds    Without weights, a span's draws stay below SHORT_SUM. With weights, 8,192 rows fit.
struct SpanHistogram {
    static constexpr bool PAIRED = !WEIGHTED && !REGRESSION;  // two planes share a word
    // Most rows of a zoom lie outside its window, so those spread over 32 cells on each side.
    static constexpr int BUCKETS = WARP, ABOVE = BUCKETS + N_BUCKETS, MISSING = ABOVE + WARP;
    static constexpr int CELLS = MISSING + 4;
    static constexpr int MEAN_WORDS = 1 + REGRESSION + WEIGHTED, LIMB_BITS = 18;
    static constexpr int TILE = SEVERAL ? 1 + CHANNEL_GROUP * (MEAN_WORDS - 1) : BY_MEANS ? MEAN_WORDS : CLASS_WORDS;
    static constexpr int SIZE = (TILE + COUNTS_ROWS) * CELLS;

    const Span& span;
    const u16* codes;
    const Scale& scale;
    Window window;
    bool has_outside;  // else the window holds every code but NaN
    u32* cells;
    int first_counted = -TILE;  // a plane, or a group of channels

    __device__ SpanHistogram(const Span& span, const Scale& scale, int candidate, Window window, bool zoom)
        : span(span), codes(span.codes(candidate)), scale(scale), window(window), has_outside(zoom || RANDOM_CUTS) {
        __shared__ uint4 block_cells[BLOCK_WARPS][SIZE / 4];
        cells = (u32*)block_cells[warp_slot()];
        if (BY_MEANS) count(0);
    }

    // A plane, or if PAIRED a pair of them.
    __device__ Plane<Sum> plane(int index) {
        if (!BY_MEANS && (u32)(index - first_counted) >= TILE) count(index);
        if (SEVERAL && index && (index - 1) / CHANNEL_GROUP != first_counted) count((index - 1) / CHANNEL_GROUP);
        const int word = !SEVERAL ? index - first_counted : index ? 1 + (index - 1) % CHANNEL_GROUP * (MEAN_WORDS - 1) : 0;
        const Plane<u32> stored = read(word);
        if (BY_MEANS && MEAN_WORDS == 3 && index)
            return stored.joined(read(SEVERAL ? word + 1 : 2), [](u32 low, u32 high) { return low + ((Sum)high << LIMB_BITS); });
        return stored.joined({}, [](u32 cell, u32) { return cell; });
    }

    // Call `plane` first.
    __device__ Plane<Sum> row_counts() { return read(TILE).joined({}, [](u32 cell, u32) { return cell; }); }

   private:
    __device__ Plane<u32> read(int stored) const {
        const u32* plane = cells + stored * CELLS;
        const uint2 pair = ((const uint2*)(plane + BUCKETS))[lane_index()];
        if (!has_outside) return {pair.x, pair.y, 0, 0, plane[MISSING]};
        return {pair.x, pair.y, warp_sum(plane[lane_index()]), warp_sum(plane[ABOVE + lane_index()]), plane[MISSING]};
    }

    // From the first bucket.
    template <bool OUTSIDE>
    __device__ int cell_of(int code) const {
        const int origin = !OUTSIDE || code < (int)window.second ? window.first : window.second - (WARP << window.shift);
        int bucket = (code - origin) >> window.shift;
        if (OUTSIDE) bucket = min(max(bucket, -1 - lane_index()), N_BUCKETS + lane_index());
        return code == MISSING_CODE ? MISSING - BUCKETS : bucket;
    }

    __device__ void add_product(u32* cell, Sum product) {
        atomicAdd(cell, (u32)(MEAN_WORDS == 2 ? product : product % (1 << LIMB_BITS)));
        if (MEAN_WORDS == 3) atomicAdd(cell + CELLS, (u32)(product >> LIMB_BITS));
    }

    __device__ void add(Row row, u64 targets, u32* cell) {
        const u32 weight = scale.weight(row);
        if (!BY_MEANS) {
            const u32 stored = (row.target >> PAIRED) - first_counted;
            if (stored < TILE) atomicAdd(cell + stored * CELLS, PAIRED ? weight << row.target % 2 * 16 : weight);
        } else if (PAIRED) {
            atomicAdd(cell, weight * (row.target << 16 | 1));
        } else {
            atomicAdd(cell, weight);
#pragma unroll
            for (int k = 0; k < (SEVERAL ? CHANNEL_GROUP : 1); ++k)
                add_product(cell + (1 + k * (MEAN_WORDS - 1)) * CELLS, (Sum)weight * (SEVERAL ? target_in(targets, k) : row.target));
        }
        if (COUNTS_ROWS) atomicAdd(cell + TILE * CELLS, 1u);
    }

    // Add this lane's share of STEPS * WARP rows. Only a LAST group may be short.
    template <int STEPS, bool LAST, bool OUTSIDE>
    __device__ void add_group(int first) {
        const Rows rows = {span.rows.indices + first, span.rows.loads + first};
        const u16* first_code = codes + first;
        Row row[STEPS] = {};
        u32 code[STEPS] = {};
#pragma unroll
        for (int step = 0; step < STEPS; ++step)
            if (!LAST || first + step * WARP < span.n_rows) row[step] = rows[step * WARP], code[step] = first_code[step * WARP];
        u64 targets[STEPS] = {};
#if SEVERAL
        const u64* first_targets = span.channel_targets + first_counted * span.n_positions + first;
#pragma unroll
        for (int step = 0; step < STEPS; ++step)
            if (!LAST || first + step * WARP < span.n_rows) targets[step] = first_targets[step * WARP];
#endif
#pragma unroll
        for (int step = 0; step < STEPS; ++step)
            if (!LAST || first + step * WARP < span.n_rows) add(row[step], targets[step], cells + BUCKETS + cell_of<OUTSIDE>(code[step]));
    }

    template <bool OUTSIDE>
    __device__ void add_rows() {
        int first = 0;
#pragma unroll 1
        for (; first + COUNT_STEPS * WARP <= span.n_rows; first += COUNT_STEPS * WARP)
            add_group<COUNT_STEPS, false, OUTSIDE>(first + lane_index());
#pragma unroll 1
        for (; first < span.n_rows; first += 4 * WARP) add_group<4, true, OUTSIDE>(first + lane_index());
    }

    __device__ void count(int first_plane) {
        first_counted = first_plane;
        __syncwarp();  // the last histogram has been read
#pragma unroll
        for (int first = 0; first < SIZE / 4; first += WARP)
            if (first + lane_index() < SIZE / 4) ((uint4*)cells)[first + lane_index()] = make_uint4(0, 0, 0, 0);
        __syncwarp();
        if (has_outside) add_rows<true>();
        else add_rows<false>();
        __syncwarp();
    }
};

// The sum of a large node's span histograms, in global memory: (n_planes, GLOBAL_CELLS).
struct NodeHistogram {
    static constexpr bool PAIRED = false;
    static constexpr int BELOW = N_BUCKETS, ABOVE = BELOW + 1, MISSING = ABOVE + 1;
    static_assert(MISSING < GLOBAL_CELLS, "a plane holds every cell");

    u64* cells;
    int row_plane;

    // Histogram number `index` of many that lie end to end.
    __device__ NodeHistogram(const Batch& batch, u64* all, i64 index)
        : row_plane(SEVERAL ? 1 + batch.n_channels : BY_MEANS ? 2 : batch.n_classes) {
        cells = all + index * (row_plane + COUNTS_ROWS) * GLOBAL_CELLS;
    }

    __device__ Plane<u64> plane(int index) const {
        const u64* plane = cells + index * GLOBAL_CELLS;
        return {plane[2 * lane_index()], plane[2 * lane_index() + 1], plane[BELOW], plane[ABOVE],
                plane[MISSING]};
    }

    __device__ Plane<u64> row_counts() const { return plane(row_plane); }

    __device__ void add(int index, Plane<Sum> part) {
        u64* plane = cells + index * GLOBAL_CELLS;
        const int lane = lane_index();
        const Sum outside = lane == 0 ? part.below : lane == 1 ? part.above : part.missing;
        if (part.even) atomicAdd(plane + 2 * lane, (u64)part.even);
        if (part.odd) atomicAdd(plane + 2 * lane + 1, (u64)part.odd);
        if (lane < 3 && outside) atomicAdd(plane + BELOW + lane, (u64)outside);
    }
};
