// A growing node, and what becomes of it: a leaf, a split, or work for a later launch.
#include "grow/batch.cuh"
#include "random.cuh"

struct alignas(16) Node {
    int start;
    int n_rows;
    int buffer;  // which of the two holds the rows
    int tree;
    int depth;
    u32 key;
    u32 link;        // the entry of Batch::links that will point to this node
    int first_candidate;  // above 0 if earlier candidates yielded no cut
};

// A warp's share of a large node.
struct Chunk {
    int node;    // among the frontier's nodes
    int offset;  // from the node's start
    int n_left;  // once the node has a cut: in this chunk, and later in the node's earlier ones
};

// Nodes that wait for a later launch.
struct Queues {
    Node* small;
    Node* medium;
    Node* large;
    Chunk* chunks;
    int* lengths;  // of those four
};

// Some of a node's positions, which one warp works on.
struct Span {
    int n_rows;
    Rows rows;
    u16* staged;  // the first candidate's codes
    i64 stride;   // from one candidate's codes to the next one's
#if SEVERAL
    u64* channel_targets;  // the first group's
    i64 n_positions;       // from one group's to the next one's
    u32 first_row;         // of the whole node
#endif

    __device__ u16* codes(int candidate) const { return staged + candidate * stride; }
};

// Codes are staged in aligned groups of this many, so a node's last group may reach past its rows.
constexpr int GROUP = 8;

// A quarter more room than positions keeps the groups of any two staged nodes apart.
__device__ inline Span span_of(const Batch& batch, const Node& node, int offset, int n_rows) {
    static_assert(SMALL_NODE / 4 >= 2 * GROUP, "a staged node has room to round both its ends");
    const u32 start = node.start, first_code = (start + start / 4) / GROUP * GROUP + offset;
    Span span = {n_rows, rows_at(batch, node.buffer, start + offset), batch.staged + first_code, batch.staged_stride};
#if SEVERAL
    span.channel_targets = batch.channel_targets + start + offset;
    span.n_positions = batch.n_positions;
    span.first_row = rows_at(batch, node.buffer, start).indices[0];
#endif
    return span;
}

// How many candidates the node has now. Its last round of candidates may be short.
__device__ inline int count_candidates(const Batch& batch, const Node& node) {
    return min(batch.n_candidates, batch.n_all_candidates - node.first_candidate);
}

__device__ inline bool may_split(const Batch& batch, const Node& node) {
    return node.depth < batch.max_depth && node.n_rows >= batch.min_split_rows &&
           node.first_candidate < batch.n_all_candidates;
}

__device__ inline int count_chunks_of(const Batch& batch, const Node& node) {
    return (u32)(node.n_rows - 1) / batch.chunk_rows + 1;
}

// The node again, with its next round of candidates.
__device__ inline Node redrawn(const Batch& batch, Node node) {
    node.first_candidate += count_candidates(batch, node);
    return node;
}

__device__ inline Node child_of(const Node& node, int side, int n_left, int buffer) {
    const int position = node.start + n_left;
    return {side ? position : node.start, side ? node.n_rows - n_left : n_left, buffer, node.tree,
            node.depth + 1, child_key(node.key, side), 2u * position + side, 0};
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
__device__ inline void enqueue(const Batch& batch, const Queues& next, const Node& node) {
    if (!may_split(batch, node)) return make_leaf(batch, node);
    const int kind = node.n_rows <= SMALL_NODE ? 0 : node.n_rows <= batch.medium_rows ? 1 : 2;
    const int place = reserve(next.lengths + kind, 1);
    if (lane_index() == 0) (kind == 0 ? next.small : kind == 1 ? next.medium : next.large)[place] = node;
    if (kind < 2) return;
    const int n_chunks = count_chunks_of(batch, node);
    Chunk* chunks = next.chunks + reserve(next.lengths + 3, n_chunks);
    for (int i = lane_index(); i < n_chunks; i += WARP) chunks[i] = {place, i * batch.chunk_rows};
}
