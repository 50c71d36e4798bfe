// Find a cell among the entries of a CSR table's row, or of a CSC table's column.
#include "common.cuh"

// The line has the entries starts[line] : starts[line + 1], with rising `indices`. A cell that is
// not among them is zero.
template <class Cell>
__device__ inline Cell stored_cell(const i64* starts, const int* indices, const Cell* cells, u32 line, int index) {
    const i64 first = __ldg(starts + line);
    const int n_entries = __ldg(starts + line + 1) - first;
    if (!n_entries) return 0;
    int found = 0;
    for (int n_left = n_entries; n_left > 1; n_left -= n_left / 2)
        if (__ldg(indices + first + found + n_left / 2) <= index) found += n_left / 2;
    return __ldg(indices + first + found) == index ? __ldg(cells + first + found) : 0;
}
