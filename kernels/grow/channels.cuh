// Several outputs: a row's whole-number target in each channel. Searches take the channels in groups.
//
// Macros   SEVERAL  whether there are several outputs. Sums and weights are then those of REGRESSION.
// Holds    A node's rows are in the table's order, so its first row is the one of least index.
#include "grow/targets.cuh"

constexpr int CHANNEL_GROUP = 4;

// One channel's target, of a group's.
__device__ inline u32 target_in(u64 targets, int k) { return (u32)(targets >> 16 * k) & 0xffff; }

#if SEVERAL

constexpr bool OF_CLASSES = CRITERION != SQUARED_ERROR && CRITERION != POISSON;

// Stands in for a row's target key: how far the node's scale must reach for it. That is 0 for a row
// whose outputs all equal those of the first row, so the node's Extremes run from 0 to its reach.
__device__ inline TargetKey reach_key(const Batch& batch, u32 row, u32 first_row) {
    const i64 own = (i64)row * batch.n_outputs, first = (i64)first_row * batch.n_outputs;
    double reach = 0;
#pragma unroll 4
    for (int output = 0; output < batch.n_outputs; ++output) {
        if (OF_CLASSES) {
            if (__ldg(batch.labels + own + output) != __ldg(batch.labels + first + output)) reach = 1;
        } else {
            const double y = __ldg(batch.targets + own + output), origin = __ldg(batch.targets + first + output);
            reach = fmax(reach, CRITERION != POISSON ? fabs(y - origin) : y != origin ? fmax(y, origin) : 0.0);
        }
    }
    return ordered_bits(reach);
}

// All outputs share one step, which is 2 to this power.
__device__ inline int step_exponent(const Extremes& extremes) {
    return OF_CLASSES ? 0 : range_exponent(extremes) - (TARGET_BITS - (CRITERION != POISSON));
}

// Reads a node's rows in one group of channels. A short group repeats its last channel.
struct ChannelGroup {
    Channel channels[CHANNEL_GROUP];
    double origins[CHANNEL_GROUP];
    double per_step;

    __device__ ChannelGroup(const Batch& batch, const Extremes& extremes, u32 first_row, int group)
        : per_step(power_of_two(-step_exponent(extremes))) {
#pragma unroll
        for (int k = 0; k < CHANNEL_GROUP; ++k) {
            const int channel = min(group * CHANNEL_GROUP + k, batch.n_channels - 1);
            channels[k] = OF_CLASSES ? batch.channels[channel] : Channel{channel};
            origins[k] = CRITERION == SQUARED_ERROR ? __ldg(batch.targets + (i64)first_row * batch.n_outputs + channel) : 0;
        }
    }

    __device__ u64 targets(const Batch& batch, u32 row) const {
        u64 all = 0;
#pragma unroll
        for (int k = 0; k < CHANNEL_GROUP; ++k) {
            const i64 cell = (i64)row * batch.n_outputs + channels[k].output;
            u32 target;
            if (OF_CLASSES) {
                target = __ldg(batch.labels + cell) == channels[k].label;
            } else if (const double y = __ldg(batch.targets + cell); CRITERION == POISSON) {
                const double steps = y * per_step, most = (1 << TARGET_BITS) - 1;
                target = max((u32)(steps < most ? steps : most), (u32)(y > 0));  // only zeros add to zero
            } else {
                target = (int)((y - origins[k]) * per_step) + (1 << (TARGET_BITS - 1));
            }
            all |= (u64)target << 16 * k;
        }
        return all;
    }
};

#endif
