/* One pass over float32 values: their extremes, their moments and their bucket counts.
 *
 * Values go through in blocks that stay in the first-level cache. Each block is summed, then
 * mapped to slots, both with vector instructions, and then the slots are counted. A value's slot
 * is the number of bucket edges at or below it. buckets.py builds the table, and does the same
 * work in NumPy where this file could not be compiled.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#define BLOCK 1024
#define LANES 4 /* Copies of each counter, so that equal neighbours don't wait for each other. */
#define UNROLL 16
#define CELLS 65536
#define INLINE static inline __attribute__((always_inline))

typedef struct {
    Py_ssize_t count;
    float min, max;
    double shift, sum, squares; /* Sums of (value - shift), which keep the variance accurate. */
} Moments;

typedef struct {
    const uint32_t *cells;    /* For the default buckets: an entry for each top half of a float. */
    double low, high, width;  /* For buckets of one width. */
    uint32_t slots;
    uint32_t *lanes;          /* NULL when only the moments are wanted. */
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

/* Keys order floats as integers. */
INLINE void default_keys(const float *x, int n, uint32_t *keys) {
#pragma omp simd
    for (int i = 0; i < n; i++) {
        int32_t bits;
        memcpy(&bits, x + i, sizeof bits);
        keys[i] = (uint32_t)bits ^ ((uint32_t)(bits >> 31) | 0x80000000u);
    }
}

/* Finds the nearest edge, computes it as numpy.linspace does, and compares. So that it rounds
 * alike, setup.py forbids fusing the multiplication with the addition. */
INLINE void even_slots(const float *x, int n, const Buckets *b, uint32_t *slots) {
    const double low = b->low, high = b->high, width = b->width;
    const double per_width = 1 / width, last = b->slots - 3;
#pragma omp simd
    for (int i = 0; i < n; i++) {
        const double value = x[i];
        double position = (value - low) * per_width + 0.5;
        position = position > 0 ? position : 0;
        position = position < last ? position : last;
        const double nearest = (int32_t)position;
        const double slot = nearest + (value >= nearest * width + low ? 1 : 0.0);
        slots[i] = (int32_t)(slot + (value > high ? 1 : 0.0));
    }
}

/* A cell holds at most one edge, and its entry is made so that adding it to a key carries into
 * the top half exactly when the value reaches that edge. Vector gathers were slower than this. */
INLINE size_t slot_of(uint32_t key, const uint32_t *cells) {
    return cells ? (key + cells[key >> 16]) >> 16 : key;
}

/* Counting leaves the memory bus idle, so the `upcoming` values are fetched meanwhile. */
INLINE void count(const uint32_t *keys, int n, const uint32_t *cells, uint32_t *lanes,
                  const float *upcoming) {
    int i = 0;
    for (; i + UNROLL <= n; i += UNROLL) {
        __builtin_prefetch(upcoming + i);
        for (int k = 0; k < UNROLL; k++)
            lanes[slot_of(keys[i + k], cells) * LANES + k % LANES]++;
    }
    for (; i < n; i++)
        lanes[slot_of(keys[i], cells) * LANES]++;
}

INLINE void scan_blocks(const float *values, Py_ssize_t size, float scale, const Buckets *b,
                        Moments *m) {
    float copy[BLOCK];
    uint32_t keys[BLOCK];
    for (Py_ssize_t start = 0; start < size; start += BLOCK) {
        const float *x = values + start;
        const float *upcoming = size - start >= 2 * BLOCK ? x + BLOCK : x;
        int n = size - start < BLOCK ? (int)(size - start) : BLOCK;
        if (scale != 1) {
            for (int i = 0; i < n; i++)
                copy[i] = x[i] * scale;
            x = copy;
        }
        if (!add_moments(x, n, m)) {
            int kept = 0;
            for (int i = 0; i < n; i++)
                if (isfinite(x[i]))
                    copy[kept++] = x[i];
            if (!kept)
                continue;
            x = copy, n = kept;
            add_moments(x, n, m);
        }
        if (b->cells) {
            default_keys(x, n, keys);
            count(keys, n, b->cells, b->lanes, upcoming);
        } else if (b->lanes) {
            even_slots(x, n, b, keys);
            count(keys, n, NULL, b->lanes, upcoming);
        }
    }
}

/* The same loops, compiled once for each instruction set. `level` is the best that may be used. */
typedef void Scan(const float *, Py_ssize_t, float, const Buckets *, Moments *);
#define VARIANT(name, attributes)                                                    \
    attributes static void name(const float *values, Py_ssize_t size, float scale,  \
                                const Buckets *b, Moments *m) {                      \
        scan_blocks(values, size, scale, b, m);                                      \
    }

VARIANT(scan_plain, )
#if defined(__x86_64__)
VARIANT(scan_avx2, __attribute__((target("avx2"))))
VARIANT(scan_avx512, __attribute__((target("avx512f"))))
#endif

static Scan *best_scan(int level) {
#if defined(__x86_64__)
    if (level >= 2 && __builtin_cpu_supports("avx512f"))
        return scan_avx512;
    if (level >= 1 && __builtin_cpu_supports("avx2"))
        return scan_avx2;
#endif
    (void)level;
    return scan_plain;
}

static PyObject *run(int level, const Py_buffer *values, float scale, const Py_buffer *counts,
                     Buckets *b) {
    const Py_ssize_t size = values->len / (Py_ssize_t)sizeof(float);
    Moments m = {0, INFINITY, -INFINITY, 0, 0, 0};
    if ((uintptr_t)values->buf % sizeof(float) || size > INT32_MAX)
        return PyErr_Format(PyExc_ValueError, "values must be aligned, and fewer than 2**31");
    if (b->slots && !(b->lanes = PyMem_Calloc((size_t)b->slots * LANES, sizeof(uint32_t))))
        return PyErr_NoMemory();

    Py_BEGIN_ALLOW_THREADS
    best_scan(level)(values->buf, size, scale, b, &m);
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
    float scale;
    int level, fits = 1;
    if (!PyArg_ParseTuple(args, "iy*f|w*y*ddd", &level, &values, &scale, &counts, &table, &b.low,
                          &b.high, &b.width))
        return NULL;

    b.slots = (uint32_t)(counts.len / sizeof(int64_t));
    if (b.width > 0) {
        fits = b.slots >= 3;
    } else if (b.slots) {
        b.cells = table.buf;
        fits = table.len == CELLS * sizeof(uint32_t) &&
               (UINT32_MAX + b.cells[CELLS - 1]) >> 16 < b.slots;
    }
    result = fits ? run(level, &values, scale, &counts, &b)
                  : PyErr_Format(PyExc_ValueError, "the table does not fit the counts");
    PyBuffer_Release(&values);
    PyBuffer_Release(&counts);
    PyBuffer_Release(&table);
    return result;
}

static PyMethodDef methods[] = {
    {"scan", scan, METH_VARARGS,
     "scan(level, values, scale[, counts, cells[, low, high, width]])\n"
     "Return the count, min, max, shift, sum and squares of the finite values times scale."},
    {0},
};

static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "_kernel", .m_methods = methods};

PyMODINIT_FUNC PyInit__kernel(void) { return PyModule_Create(&module); }
