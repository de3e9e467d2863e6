/* One pass over float32 values: their extremes, their moments and their bucket counts.
 *
 * Values go through in blocks that stay in the first-level cache. Each block is summed, then
 * mapped to slots, both with vector instructions, and then the slots are counted. A value's slot
 * is the number of bucket edges at or below it. counting.py builds the tables, and does the same
 * work in NumPy where this file could not be compiled.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#define BLOCK 512
#define LANES 4 /* Copies of each counter, so that equal neighbours don't wait for each other. */
#define CELLS 65536
#define INLINE static inline __attribute__((always_inline))

typedef struct {
    Py_ssize_t count;
    float min, max;
    double shift, sum, squares; /* Sums of (value - shift), which keep the variance accurate. */
} Moments;

typedef struct {
    const uint32_t *cells; /* For the default buckets: an entry for each top half of a float. */
    const float *edges;    /* For buckets of one width: each edge, rounded up to a float. */
    double first, scale;   /* ... and edge i lies near first + i / scale. */
    uint32_t slots;
    uint32_t *lanes; /* NULL when only the moments are wanted. */
} Buckets;

/* Returns 0, and adds nothing, if the block holds a NaN or an infinity. */
INLINE int add_moments(const float *x, int n, Moments *m) {
    const double shift = m->count ? m->shift : x[0];
    float low = m->min, high = m->max;
    double sum = 0, squares = 0;
#pragma omp simd reduction(min : low) reduction(max : high) reduction(+ : sum, squares)
    for (int i = 0; i < n; i++) {
        const double d = x[i] - shift;
        low = x[i] < low ? x[i] : low;
        high = x[i] > high ? x[i] : high;
        sum += d;
        squares += d * d;
    }
    if (!isfinite(squares)) /* Finite floats can't overflow a double. */
        return 0;
    *m = (Moments){m->count + n, low, high, shift, m->sum + sum, m->squares + squares};
    return 1;
}

/* The key orders floats as integers. A cell holds at most one edge, and its entry is made so
 * that adding it to the key carries into the top half exactly when the value reaches that edge. */
INLINE void default_slots(const float *x, int n, const uint32_t *cells, uint32_t *slots) {
#pragma omp simd
    for (int i = 0; i < n; i++) {
        int32_t bits;
        memcpy(&bits, x + i, sizeof bits);
        const uint32_t key = (uint32_t)bits ^ ((uint32_t)(bits >> 31) | 0x80000000u);
        slots[i] = (key + cells[(int32_t)(key >> 16)]) >> 16;
    }
}

/* Arithmetic finds the nearest edge, and one comparison with it settles the side exactly. */
INLINE void even_slots(const float *x, int n, const Buckets *b, uint32_t *slots) {
    const double first = b->first, scale = b->scale, last = b->slots - 2;
    const float *edges = b->edges;
#pragma omp simd
    for (int i = 0; i < n; i++) {
        double position = (x[i] - first) * scale + 0.5;
        position = position > 0 ? position : 0;
        position = position < last ? position : last;
        const int32_t nearest = (int32_t)position;
        slots[i] = nearest + (x[i] >= edges[nearest]);
    }
}

INLINE void count_slots(const uint32_t *slots, int n, uint32_t *lanes) {
    int i = 0;
    for (; i + LANES <= n; i += LANES)
        for (int lane = 0; lane < LANES; lane++)
            lanes[(size_t)slots[i + lane] * LANES + lane]++;
    for (; i < n; i++)
        lanes[(size_t)slots[i] * LANES]++;
}

INLINE void scan_blocks(const float *values, Py_ssize_t size, const Buckets *b, Moments *m) {
    float finite[BLOCK];
    uint32_t slots[BLOCK];
    for (Py_ssize_t start = 0; start < size; start += BLOCK) {
        const float *x = values + start;
        int n = size - start < BLOCK ? (int)(size - start) : BLOCK;
        if (!add_moments(x, n, m)) {
            int kept = 0;
            for (int i = 0; i < n; i++)
                if (isfinite(x[i]))
                    finite[kept++] = x[i];
            if (!kept)
                continue;
            x = finite, n = kept;
            add_moments(x, n, m);
        }
        if (!b->lanes)
            continue;
        if (b->cells)
            default_slots(x, n, b->cells, slots);
        else
            even_slots(x, n, b, slots);
        count_slots(slots, n, b->lanes);
    }
}

/* The same loops, compiled once for each instruction set. `level` is the best that may be used. */
typedef void Scan(const float *, Py_ssize_t, const Buckets *, Moments *);
#define VARIANT(name, attributes)                                                              \
    attributes static void name(const float *x, Py_ssize_t n, const Buckets *b, Moments *m) { \
        scan_blocks(x, n, b, m);                                                               \
    }

VARIANT(scan_plain, )
#if defined(__x86_64__)
VARIANT(scan_avx2, __attribute__((target("avx2,fma,tune=skylake"))))
VARIANT(scan_avx512, __attribute__((target("avx512f,tune=skylake"))))
#endif

static Scan *best_scan(int level) {
#if defined(__x86_64__)
    if (level >= 2 && __builtin_cpu_supports("avx512f"))
        return scan_avx512;
    if (level >= 1 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return scan_avx2;
#endif
    (void)level;
    return scan_plain;
}

static PyObject *run(int level, const Py_buffer *values, const Py_buffer *counts, Buckets *b) {
    const Py_ssize_t size = values->len / (Py_ssize_t)sizeof(float);
    Moments m = {0, INFINITY, -INFINITY, 0, 0, 0};
    if ((uintptr_t)values->buf % sizeof(float) || size > INT32_MAX)
        return PyErr_Format(PyExc_ValueError, "values must be aligned, and fewer than 2**31");
    if (b->slots && !(b->lanes = PyMem_Calloc((size_t)b->slots * LANES, sizeof(uint32_t))))
        return PyErr_NoMemory();

    Py_BEGIN_ALLOW_THREADS
    best_scan(level)(values->buf, size, b, &m);
    for (size_t slot = 0; slot < b->slots; slot++)
        for (int lane = 0; lane < LANES; lane++)
            ((int64_t *)counts->buf)[slot] += b->lanes[slot * LANES + lane];
    Py_END_ALLOW_THREADS

    PyMem_Free(b->lanes);
    return Py_BuildValue("nddddd", m.count, (double)m.min, (double)m.max, m.shift, m.sum, m.squares);
}

static PyObject *scan(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer values, counts = {0}, table = {0};
    Buckets b = {0};
    PyObject *result;
    int level, fits = 1;
    if (!PyArg_ParseTuple(args, "iy*|w*y*dd", &level, &values, &counts, &table, &b.first, &b.scale))
        return NULL;

    b.slots = (uint32_t)(counts.len / sizeof(int64_t));
    if (b.scale > 0) {
        b.edges = table.buf;
        fits = b.slots >= 2 && (size_t)table.len == (b.slots - 1) * sizeof(float);
    } else if (b.slots) {
        b.cells = table.buf;
        fits = table.len == CELLS * sizeof(uint32_t) &&
               (UINT32_MAX + b.cells[CELLS - 1]) >> 16 < b.slots;
    }
    result = fits ? run(level, &values, &counts, &b)
                  : PyErr_Format(PyExc_ValueError, "the table does not fit the counts");
    PyBuffer_Release(&values);
    PyBuffer_Release(&counts);
    PyBuffer_Release(&table);
    return result;
}

static PyMethodDef methods[] = {
    {"scan", scan, METH_VARARGS,
     "scan(level, values[, counts, table[, first, scale]]) -> count, min, max, shift, sum, squares"},
    {0},
};

static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "_kernel", .m_methods = methods};

PyMODINIT_FUNC PyInit__kernel(void) { return PyModule_Create(&module); }
