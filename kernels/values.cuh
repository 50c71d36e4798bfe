// A table's values in any of its dtypes, and their keys: unsigned integers in the same order.
// Values are handled as bits, so float32 denormals survive and one kernel serves every dtype.

struct Format {
    int kind;  // NumPy's letter: 'u', 'i' or 'f'
    int n_bits;
};

template <class Bits>
__device__ inline Bits sign_bit(Format format) {
    return (Bits)1 << (format.n_bits - 1);
}

__device__ inline int mantissa_bits(Format format) {
    return format.n_bits == 16 ? 10 : format.n_bits == 32 ? 23 : 52;
}

template <class Bits>
__device__ inline Bits load_bits(const u8* values, i64 index, Format format) {
    if (format.n_bits == 8 * sizeof(Bits)) return ((const Bits*)values)[index];
    if (format.n_bits == 32) return ((const u32*)values)[index];
    return format.n_bits == 16 ? ((const u16*)values)[index] : values[index];
}

__device__ inline void store_bits(u8* values, i64 index, u64 bits, Format format) {
    if (format.n_bits == 64) ((u64*)values)[index] = bits;
    else if (format.n_bits == 32) ((u32*)values)[index] = bits;
    else if (format.n_bits == 16) ((u16*)values)[index] = bits;
    else values[index] = bits;
}

// Infinity's bits. Apart from the sign, finite floats are below them and NaNs above.
template <class Bits>
__device__ inline Bits infinity_bits(Format format) {
    return sign_bit<Bits>(format) - ((Bits)1 << mantissa_bits(format));
}

// Both zeros get one key, and every NaN gets the greatest.
template <class Bits>
__device__ inline Bits key_of(Bits bits, Format format) {
    Bits sign = sign_bit<Bits>(format), magnitude = bits & (sign - 1);
    if (format.kind != 'f') return format.kind == 'i' ? bits ^ sign : bits;
    if (magnitude > infinity_bits<Bits>(format)) return ~(Bits)0;
    return bits & sign ? sign - magnitude : sign + magnitude;
}

template <class Bits>
__device__ inline bool is_missing(Bits key, Format format) {
    return format.kind == 'f' && key == ~(Bits)0;
}

template <class Bits>
__device__ inline Bits bits_of(Bits key, Format format) {
    Bits sign = sign_bit<Bits>(format);
    if (format.kind != 'f') return format.kind == 'i' ? key ^ sign : key;
    return key < sign ? sign | (sign - key) : key - sign;
}

// The value of a finite float of any width, exactly.
__device__ inline double widen_float(u64 bits, Format format) {
    if (format.n_bits == 64) return __longlong_as_double(bits);
    int n_mantissa = mantissa_bits(format), bias = format.n_bits == 16 ? 15 : 127;
    u32 sign = sign_bit<u32>(format), magnitude = bits & (sign - 1);
    double value = magnitude >> n_mantissa
        ? __longlong_as_double(((i64)magnitude << (52 - n_mantissa)) + ((i64)(1023 - bias) << 52))
        : magnitude * __longlong_as_double((i64)(1024 - bias - n_mantissa) << 52);
    return bits & sign ? -value : value;
}
