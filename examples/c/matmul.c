/* A float32 matrix product in C, and a driver that runs it on the probes of `pybounds cases --guarded`.
 * See run.sh. Compile with -DDROP_TAIL, -DWHOLE_TILES or -DIGNORE_STRIDE to plant a fault. */
#include <stdio.h>
#include <stdlib.h>

enum { TILE = 32, LANES = 8 };

typedef struct {
    float *buffer; /* Guard bands, with the elements between them. */
    size_t length, rows, columns, offset, row_stride, column_stride;
} Matrix;

static float *at(const Matrix *m, size_t row, size_t column) {
#ifdef IGNORE_STRIDE
    return m->buffer + m->offset + row * m->row_stride + column;
#else
    return m->buffer + m->offset + row * m->row_stride + column * m->column_stride;
#endif
}

static void matmul(const Matrix *a, const Matrix *b, const Matrix *out) {
    size_t k = a->columns, stored = out->columns;
#ifdef DROP_TAIL
    k = k / TILE * TILE;
#endif
#ifdef WHOLE_TILES /* The next row mends what this spills into it, so the values come out right. */
    stored = (stored + LANES - 1) / LANES * LANES;
#endif
    for (size_t row = 0; row < out->rows; row++)
        for (size_t column = 0; column < stored; column++) {
            float total = 0;
            for (size_t start = 0; start < k && column < out->columns; start += TILE) {
                float tile = 0;
                for (size_t i = start; i < start + TILE && i < k; i++) tile += *at(a, row, i) * *at(b, i, column);
                total += tile;
            }
            *at(out, row, column) = total;
        }
}

static void fail(const char *what) {
    perror(what);
    exit(1);
}

static FILE *open_in(const char *folder, const char *probe, const char *name, const char *mode) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s/%s", folder, probe, name);
    FILE *file = fopen(path, mode);
    if (!file) fail(path);
    return file;
}

/* Takes a shape, an offset and strides from the manifest, and the whole buffer from its file. */
static Matrix load(FILE *manifest, FILE *file) {
    Matrix m;
    if (fscanf(manifest, "%zux%zu %zu %zu,%zu", &m.rows, &m.columns, &m.offset, &m.row_stride, &m.column_stride) != 5)
        fail("manifest.txt");
    fseek(file, 0, SEEK_END);
    m.length = (size_t)ftell(file) / sizeof *m.buffer;
    rewind(file);
    m.buffer = malloc(m.length * sizeof *m.buffer);
    if (!m.buffer || fread(m.buffer, sizeof *m.buffer, m.length, file) != m.length) fail("reading a buffer");
    fclose(file);
    return m;
}

static void save(Matrix m, FILE *file) {
    if (fwrite(m.buffer, sizeof *m.buffer, m.length, file) != m.length || fclose(file)) fail("writing a buffer");
    free(m.buffer);
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fputs("usage: matmul FOLDER\n", stderr);
        return 2;
    }
    const char *folder = argv[1];
    FILE *manifest = open_in(folder, ".", "manifest.txt", "r");
    char probe[256];
    while (fscanf(manifest, "%255s", probe) == 1) {
        Matrix a = load(manifest, open_in(folder, probe, "a.bin", "rb"));
        Matrix b = load(manifest, open_in(folder, probe, "b.bin", "rb"));
        Matrix out = load(manifest, open_in(folder, probe, "out.initial.bin", "rb"));
        matmul(&a, &b, &out);
        save(out, open_in(folder, probe, "out.bin", "wb"));
        /* Optional: inputs that are handed back are checked for writes. */
        save(a, open_in(folder, probe, "a.after.bin", "wb"));
        save(b, open_in(folder, probe, "b.after.bin", "wb"));
    }
    return fclose(manifest);
}
