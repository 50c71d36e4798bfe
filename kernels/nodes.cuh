// A batch of growing trees, and what becomes of a node: a leaf, a split, or work for later.
//
// The trees' bags lie end to end in one row list, and a node owns a run of positions in it. A
// split moves its rows to the same positions of the list's other buffer, left rows first:
//
//     position   0 1 2 3 4 5 6        The split whose right child starts at position 4 is
//     parent    [a b c d e f g]       stored in slot 4, and a leaf sets the bit of its first
//     children  [b c f g][e d a]      position. So no number depends on the order of the work.
#include "random.cuh"

struct alignas(8) Row {
    u32 index;   // in the table
    u16 weight;  // how often the bag drew it
    u16 target;  // its class, or its regression target as rescaled by the node that holds it
};

struct alignas(16) Node {
    int start;
    int n_rows;
    int buffer;  // which of the two holds the rows
    int depth;
    u32 key;
    u32 link;         // the entry of Batch::links that will point to this node
    int first_draw;   // above 0 if earlier draws yielded no cut
    int first_chunk;  // of a large node
};

struct alignas(16) Split {
    u32 feature_and_side;  // 2 * feature + (NaN goes left)
    u16 left_code;         // the node's nearest codes on each side of the cut
    u16 right_code;
    double gain;
};

// Where leaves begin, for 32 positions.
struct alignas(8) Marks {
    u32 starts;
    u32 buffers;
};

struct Batch {
    const u16* codes;       // (n_table_rows, n_features)
    const double* targets;  // (n_table_rows,), for regression
    Row* rows;              // (2, n_positions)
    u16* staged;            // (n_draws, n_positions) the candidates' codes
    Split* splits;          // (n_positions,)
    int* links;             // (n_positions, 2) a split's position, or ~(a leaf's start)
    Marks* marks;           // (n_positions / 32,)
    i64 n_positions;
    int n_features;
    int n_classes;
    int n_draws;
    int max_depth;
    int min_split_rows;
    int min_leaf_rows;
    int medium_rows;  // one warp splits a node of up to this many rows
    int chunk_rows;   // a larger node is shared among warps in chunks of this many
};

// The nodes that the next level will work on.
struct Queues {
    Node* small;
    Node* medium;
    Node* large;
    int* chunk_nodes;  // each chunk's index in `large`
    int* lengths;      // of those four
};

// Some of a node's positions, which one warp works on.
struct Span {
    int start;
    int n_rows;
    Row* rows;  // at `start`
};

__device__ inline Span span_of(const Batch& batch, const Node& node, int offset, int n_rows) {
    const int start = node.start + offset;
    return {start, n_rows, batch.rows + node.buffer * batch.n_positions + start};
}

// How many candidates the node has now. Its last round of draws may be short.
__device__ inline int draws_of(const Batch& batch, const Node& node) {
    return min(batch.n_draws, batch.n_features - node.first_draw);
}

__device__ inline int feature_of(const Batch& batch, const Node& node, int draw) {
    return draw_feature(node.key, node.first_draw + draw, batch.n_features);
}

__device__ inline bool may_split(const Batch& batch, const Node& node) {
    return node.depth < batch.max_depth && node.n_rows >= batch.min_split_rows &&
           node.first_draw < batch.n_features;
}

// The node again, with its next round of draws.
__device__ inline Node redrawn(const Batch& batch, Node node) {
    node.first_draw += draws_of(batch, node);
    return node;
}

__device__ inline Node child_of(const Node& node, int side, int n_left, int buffer) {
    const int position = node.start + n_left;
    return {side ? position : node.start, side ? node.n_rows - n_left : n_left, buffer,
            node.depth + 1, child_key(node.key, side), 2u * position + side, 0, 0};
}

// The functions below are called by a whole warp, with the same arguments in every lane.

__device__ inline void make_leaf(const Batch& batch, const Node& node) {
    if (lane_index() != 0) return;
    batch.links[node.link] = ~node.start;
    Marks& marks = batch.marks[node.start / 32];
    atomicOr(&marks.starts, 1u << node.start % 32);
    if (node.buffer) atomicOr(&marks.buffers, 1u << node.start % 32);
}

__device__ inline void make_split(const Batch& batch, const Node& node, int n_left, Split split) {
    if (lane_index() != 0) return;
    batch.links[node.link] = node.start + n_left;
    batch.splits[node.start + n_left] = split;
}

// Take `count` places at the end of a list.
__device__ inline int reserve(int* length, int count) {
    const int place = lane_index() == 0 ? atomicAdd(length, count) : 0;
    return __shfl_sync(ALL_LANES, place, 0);
}

// Queue a node by its size, or make it a leaf if a limit forbids a split.
__device__ inline void enqueue(const Batch& batch, const Queues& next, Node node) {
    if (!may_split(batch, node)) return make_leaf(batch, node);
    const int kind = node.n_rows <= SMALL_NODE ? 0 : node.n_rows <= batch.medium_rows ? 1 : 2;
    const int place = reserve(next.lengths + kind, 1);
    if (kind == 2) {
        const int n_chunks = (node.n_rows - 1) / batch.chunk_rows + 1;
        node.first_chunk = reserve(next.lengths + 3, n_chunks);
        for (int i = lane_index(); i < n_chunks; i += WARP)
            next.chunk_nodes[node.first_chunk + i] = place;
    }
    if (lane_index() == 0) (kind == 0 ? next.small : kind == 1 ? next.medium : next.large)[place] = node;
}
