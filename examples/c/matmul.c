/* A float32 matrix product in C, and a driver that runs it on the probes of `pybounds cases`.
 * See run.sh. Compile with -DDROP_TAIL to plant a fault. */
#include <stdio.h>
#include <stdlib.h>

enum { TILE = 32 };

static void matmul(const float *a, const float *b, float *out, size_t m, size_t k, size_t n) {
#ifdef DROP_TAIL
    size_t end = k / TILE * TILE;
#else
    size_t end = k;
#endif
    for (size_t row = 0; row < m; row++)
        for (size_t column = 0; column < n; column++) {
            float total = 0;
            for (size_t start = 0; start < end; start += TILE) {
                float tile = 0;
                for (size_t at = start; at < start + TILE && at < end; at++)
                    tile += a[row * k + at] * b[at * n + column];
                total += tile;
            }
            out[row * n + column] = total;
        }
}

static FILE *open_in(const char *folder, const char *probe, const char *name, const char *mode) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s/%s", folder, probe, name);
    FILE *file = fopen(path, mode);
    if (!file) {
        perror(path);
        exit(1);
    }
    return file;
}

static float *read_floats(FILE *file, size_t count) {
    float *values = malloc((count + 1) * sizeof *values);
    if (!values || fread(values, sizeof *values, count, file) != count) {
        fputs("an input is too short\n", stderr);
        exit(1);
    }
    fclose(file);
    return values;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fputs("usage: matmul FOLDER\n", stderr);
        return 2;
    }
    /* Each line of manifest.txt is a probe's folder, then the shape of each input. */
    FILE *manifest = open_in(argv[1], ".", "manifest.txt", "r");
    char probe[256];
    size_t m, k, n;
    while (fscanf(manifest, "%255s %zux%zu %*[0-9]x%zu", probe, &m, &k, &n) == 4) {
        float *a = read_floats(open_in(argv[1], probe, "a.bin", "rb"), m * k);
        float *b = read_floats(open_in(argv[1], probe, "b.bin", "rb"), k * n);
        float *out = malloc((m * n + 1) * sizeof *out);
        FILE *file = open_in(argv[1], probe, "out.bin", "wb");
        if (!out) return 1;
        matmul(a, b, out, m, k, n);
        if (fwrite(out, sizeof *out, m * n, file) != m * n || fclose(file)) return 1;
        free(a), free(b), free(out);
    }
    return fclose(manifest);
}
