/* Kernels that really overrun, wrap and read fresh memory when `faulty` is set. */
#include <math.h>
#include <stdint.h>
#include <stdlib.h>

typedef int64_t i64;

void relu(i64 faulty, const float *x, float *out, i64 n, i64 block) {
    i64 end = faulty ? (n + block - 1) / block * block : n;
    for (i64 at = 0; at < end; at++) out[at] = x[at] < 0 ? 0 : x[at];
}

/* The last vector is loaded whole. fmaxf passes over a NaN there, so only a large value shows it. */
void maximum(i64 faulty, const float *x, float *out, i64 n, i64 width) {
    i64 end = faulty ? (n + width - 1) / width * width : n;
    *out = -INFINITY;
    for (i64 at = 0; at < end; at++) *out = fmaxf(*out, x[at]);
}

void row_sums(i64 faulty, const float *x, float *out, i64 rows, i64 n, i64 row_stride, i64 stride) {
    for (i64 row = 0; row < rows; row++) {
        const float *start = x + (faulty ? (int32_t)(row * row_stride) : row * row_stride);
        out[row] = 0;
        for (i64 at = 0; at < n; at++) out[row] += start[at * stride];
    }
}

void column_sums(i64 faulty, const float *x, float *out, i64 rows, i64 n) {
    float *totals = faulty ? malloc(n * sizeof *totals) : calloc(n, sizeof *totals);
    for (i64 row = 0; row < rows; row++)
        for (i64 at = 0; at < n; at++) totals[at] += x[row * n + at];
    for (i64 at = 0; at < n; at++) out[at] = totals[at];
    free(totals);
}
