// What a node may split on: a column, a categorical column's ranks, or a combination of N_TERMS.
#include "combinations.cuh"
#include "grow/nodes.cuh"
#include "sparse.cuh"
#include "values.cuh"

constexpr bool OBLIQUE = N_TERMS > 1;

__device__ inline int tree_column(const Batch& batch, int tree, int column) {
    return batch.subspaces ? batch.subspaces[(i64)tree * batch.n_columns + column] : column;
}

// The bits of an oblique candidate's name that hold its first column, among the tree's two or more.
__device__ inline u32 column_bits(const Batch& batch) { return ~0u >> __clz(batch.n_columns - 1); }

// A 31-bit number that the candidate follows from: its column, or an oblique one's key.
__device__ inline u32 candidate_name(const Batch& batch, const Node& node, int candidate) {
    candidate += node.first_candidate;
    const int column = draw_feature(node.key, OBLIQUE ? (u32)candidate % batch.n_columns : candidate, batch.n_columns);
    if (!OBLIQUE) return tree_column(batch, node.tree, column);
    return (mix32(node.key + (candidate + 1) * 0x85EBCA6Bu) >> 1 & ~column_bits(batch)) | column;
}

struct alignas(16) Term {
    u32 feature;
    int n_levels;  // 0 unless the column is categorical
    int first_level;
    float weight;
};

__device__ inline Term term_of(const Batch& batch, int tree, u32 name, int index) {
    Term term = {name};
    if (OBLIQUE) {
        const int first = name & column_bits(batch);
        const int other = draw_feature(mix32(name), max(index - 1, 0), batch.n_columns - 1);
        term.feature = tree_column(batch, tree, index ? other + (other >= first) : first);
        term.weight = ((mix32(name + (index + 1) * 0x9E3779B9u) >> 16) - 32767.5f) * (1.0f / 32768);
    }
    if (CATEGORIES) {
        term.first_level = batch.level_starts[term.feature];
        term.n_levels = batch.level_starts[term.feature + 1] - term.first_level;
    }
    return term;
}

// A warp puts the terms of `count` candidates in shared memory, WARP terms at most. Lane
// j * N_TERMS returns the name of candidate first + j.
__device__ inline u32 draw_candidates(
    const Batch& batch, const Node& node, int first, int count, Term* terms) {
    const int lane = lane_index();
    u32 name = 0;
    __syncwarp();  // the last terms have been read
    if (lane < count * N_TERMS) {
        name = candidate_name(batch, node, first + lane / N_TERMS);
        terms[lane] = term_of(batch, node.tree, name, lane % N_TERMS);
    }
    __syncwarp();
    return name;
}

// Counted in bytes, so that the address takes one instruction.
template <class Cell>
__device__ inline Cell cell_at(const Cell* column, u32 row, u32 n_features) {
    return __ldg((const Cell*)((const u8*)column + (u64)row * (n_features * (u32)sizeof(Cell))));
}

__device__ inline u16 code_at(const Batch& batch, u32 row, u32 feature) {
    if (!SPARSE) return cell_at(batch.codes + feature, row, batch.n_features);
    return __ldg(batch.bases + feature) + stored_cell(batch.entry_starts, batch.entry_rows, batch.codes, feature, row);
}

// A row's cells in a candidate's columns. Loading is a step of its own, so that many can be in flight.
struct Cells {
    u32 bits[N_TERMS];

    __device__ void load(const Batch& batch, const Term* terms, u32 row) {
#pragma unroll
        for (int j = 0; j < N_TERMS; ++j)
            bits[j] = OBLIQUE ? __float_as_uint(cell_at(batch.values + terms[j].feature, row, batch.n_features))
                              : code_at(batch, row, terms[j].feature);
    }

    __device__ u32 code(const Batch& batch, int tree, const Term* terms) const {
        const auto rank = [&](const Term& term, u32 level) -> u32 {
            return __ldg(batch.level_ranks + (i64)tree * batch.n_levels + term.first_level + level);
        };
        if (!OBLIQUE) {
            const bool is_level = CATEGORIES && terms->n_levels && bits[0] != MISSING_CODE;
            return is_level ? rank(*terms, bits[0]) : bits[0];
        }
        float sum = 0;
#pragma unroll
        for (int j = 0; j < N_TERMS; ++j) {
            float value = __uint_as_float(bits[j]);
            if (CATEGORIES && terms[j].n_levels && !isnan(value))
                value = level_value(rank(terms[j], (u32)value), terms[j].n_levels);
            sum = add_term(sum, j, terms[j].weight, value);
        }
        return combination_code(sum);
    }
};

// The codes that a candidate holds, NaN aside, as two halves that one `__vmaxu2` widens:
// MISSING_CODE less the least, and the greatest plus one. Zero is the empty range.
struct CodeRange {
    u32 halves;

    // NaN leaves the end at 0, and puts the least at the greatest code there is.
    __device__ void add(u32 code) { halves = __vmaxu2(halves, 0xffff0001u - code * 0xffffu); }
    __device__ u32 least() const { return MISSING_CODE - (halves >> 16); }
    __device__ u32 end() const { return halves & 0xffff; }
};

// Extra-trees: the last code that goes left, for a cut that is uniform in the candidate's own units.
__device__ inline u32 random_cut(const Batch& batch, const Node& node, int candidate, CodeRange range) {
    const Format format = {batch.value_kind, batch.value_bits};
    const i64 column = OBLIQUE ? 0 : candidate_name(batch, node, candidate);
    const i64 first = batch.code_starts ? batch.code_starts[column] : column * batch.n_codes;
    const auto value = [&](const u8* values, u32 code) -> double {
        const u64 bits = load_bits<u64>(values, first + code, format);
        if (format.kind == 'f') return widen_float(bits, format);
        return format.kind == 'u' ? (double)bits : (double)(i64)(key_of(bits, format) - sign_bit<u64>(format));
    };
    u32 low = range.least(), high = range.end() - 1;
    const double u = mix32(node.key + (node.first_candidate + candidate + 1) * 0xC2B2AE35u) * 0x1p-32;
    const double threshold = value(batch.highs, low) * (1 - u) + value(batch.lows, high) * u;
    while (high - low > 1) {
        const u32 middle = (low + high) / 2;
        if (value(batch.highs, middle) <= threshold) low = middle;
        else high = middle;
    }
    return low;
}
