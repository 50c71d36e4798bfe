// Counter-based randomness: any draw can be made again from its key and number.
#include "common.cuh"

__device__ inline u64 mix64(u64 x) {
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ull;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBull;
    return x ^ (x >> 31);
}

__device__ inline u32 mix32(u32 x) {
    x = (x ^ (x >> 16)) * 0x85EBCA6Bu;
    x = (x ^ (x >> 13)) * 0xC2B2AE35u;
    return x ^ (x >> 16);
}

__device__ inline u64 hash64(u64 key, u64 number) {
    return mix64(key + (number + 1) * 0x9E3779B97F4A7C15ull);
}

__device__ inline u32 below(u64 hashed, u32 bound) { return (u32)__umul64hi(hashed, bound); }

__device__ inline u32 root_key(u64 tree_key) { return (u32)mix64(tree_key); }
__device__ inline u32 child_key(u32 key, int side) { return mix32(key + 0x9E3779B9u + side); }

// The column at `place` in the random order that a node's key gives the columns.
__device__ inline int draw_feature(u32 key, u32 place, u32 n_features) {
    const int n_bits = max(32 - __clz(n_features - 1), 4), fold = (n_bits + 1) / 2;
    const u32 mask = (1u << n_bits) - 1;
    const u32 round_keys[] = {
        mix32(key ^ 0x243F6A88u), mix32(key ^ 0x13198A2Eu), mix32(key ^ 0xA4093822u)};
    u32 column = place;
    do {
        for (u32 round_key : round_keys) {
            column = ((column + round_key) * ((round_key >> 15) | 1)) & mask;
            column ^= ((column >> fold) * round_key) >> (32 - fold);
        }
    } while (column >= n_features);
    column += __umulhi(key, n_features);
    return column >= n_features ? column - n_features : column;
}
