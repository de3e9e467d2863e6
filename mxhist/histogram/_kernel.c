/* One pass over float32 values: their extremes, their moments and their bucket counts.
 *
 * A tensor is cut into pieces of a fixed size, which threads take in turn. Each piece has sums of
 * its own, added up in order, so that no result depends on the number of threads. Within a piece,
 * values go through in blocks that stay in the first-level cache. Each block is summed and mapped
 * to slots with vector instructions, and then the slots are counted. A value's slot is the number
 * of bucket edges at or below it. buckets.py does the same in NumPy, where this is not compiled.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <pthread.h>
#include <signal.h>

#include "_loops.h"

#define MOST_DEFAULT_SLOTS 1552
#define MOST_THREADS 16
#define PIECES_PER_THREAD 2 /* With less work than this, starting a thread costs more. */

/* The same loops, compiled once for each instruction set. */
typedef void Scan(const Job *, Py_ssize_t, uint32_t *);
#define VARIANT(name, attributes)                                                  \
    attributes static void name(const Job *job, Py_ssize_t piece, uint32_t *lanes) { \
        scan_piece(job, piece, lanes);                                             \
    }

VARIANT(scan_plain, )
#if defined(__x86_64__)
VARIANT(scan_avx2, __attribute__((target("avx2"))))
VARIANT(scan_avx512, __attribute__((target("avx512f"))))
#endif

/* `level` is the best that may be used. */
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

typedef struct {
    const Job *job;
    Scan *scan;
    Py_ssize_t pieces, *next;
    uint32_t *lanes;
    pthread_t thread;
} Worker;

static void *work(void *argument) {
    const Worker *w = argument;
    for (Py_ssize_t piece; (piece = __atomic_fetch_add(w->next, 1, __ATOMIC_RELAXED)) < w->pieces;)
        w->scan(w->job, piece, w->lanes);
    return NULL;
}

/* No thread outlives the call, so a fork stays safe. A thread that can't start is not needed. */
static void work_together(Worker *workers, int threads) {
    int started = 1;
    if (threads > 1) {
        sigset_t all, before;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        while (started < threads &&
               !pthread_create(&workers[started].thread, NULL, work, &workers[started]))
            started++;
        pthread_sigmask(SIG_SETMASK, &before, NULL);
    }
    work(&workers[0]);
    while (--started)
        pthread_join(workers[started].thread, NULL);
}

static void add_counts(const Job *job, const uint32_t *lanes, size_t first, size_t last,
                       int64_t *counts) {
    const size_t slots = job->slots, stop = job->in_pairs ? slots * (slots + 1) : last + 1;
    for (size_t at = job->in_pairs ? 0 : first; at < stop; at++) {
        int64_t total = 0;
        for (int lane = 0; lane < LANES; lane++)
            total += lanes[lane * lane_size(job) + at];
        if (at >= slots)
            counts[at / slots - 1] += total;
        counts[at < slots ? at : at % slots] += total;
    }
}

static PyObject *run(int level, int threads, Job *job, int64_t *counts) {
    const Py_ssize_t pieces = (job->size + PIECE - 1) / PIECE;
    if (((uintptr_t)job->values | (uintptr_t)job->less) % sizeof(float) || job->size > INT32_MAX)
        return PyErr_Format(PyExc_ValueError, "values must be aligned, and fewer than 2**31");
    threads = threads < MOST_THREADS ? threads : MOST_THREADS;
    threads = threads < pieces / PIECES_PER_THREAD ? threads : (int)(pieces / PIECES_PER_THREAD);
    threads = threads > 1 ? threads : 1;
    const size_t counters = LANES * lane_size(job);
    uint32_t *lanes = PyMem_Calloc(threads * counters, sizeof(uint32_t));
    job->moments = PyMem_Malloc((pieces + 1) * sizeof(Moments));
    Moments m = NO_MOMENTS;
    if (lanes && job->moments) {
        Worker workers[MOST_THREADS];
        Py_ssize_t next = 0;
        Py_BEGIN_ALLOW_THREADS
        job->shift = first_finite(job);
        for (int i = 0; i < threads; i++)
            workers[i] = (Worker){job, best_scan(level), pieces, &next, lanes + i * counters};
        work_together(workers, threads);
        for (Py_ssize_t piece = 0; piece < pieces; piece++)
            merge(&m, &job->moments[piece]);
        for (int i = 0; i < threads && job->slots && m.count; i++) {
            if (job->cells)
                add_counts(job, workers[i].lanes, slot_of(m.low, job->cells),
                           slot_of(m.high, job->cells), counts);
            else
                add_counts(job, workers[i].lanes, 0, job->slots - 1, counts);
        }
        Py_END_ALLOW_THREADS
    }
    const int has_failed = !lanes || !job->moments;
    PyMem_Free(lanes);
    PyMem_Free(job->moments);
    if (has_failed)
        return PyErr_NoMemory();
    return Py_BuildValue("nddddd", m.count, (double)value_of(m.low), (double)value_of(m.high),
                         job->shift, m.sum, m.squares);
}

static int fits_table(const Job *job, const Py_buffer *table) {
    if (table->len == CELLS * sizeof(uint32_t) && slot_of(UINT32_MAX, job->cells) < job->slots)
        return 1;
    PyErr_Format(PyExc_ValueError, "the table does not fit the counts");
    return 0;
}

static PyObject *scan(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer values, counts = {0}, table = {0};
    Job job = {0};
    int level, threads, fits = 1;
    if (!PyArg_ParseTuple(args, "iiy*f|pw*y*ddd", &level, &threads, &values, &job.scale,
                          &job.only_counts, &counts, &table, &job.low, &job.high, &job.width))
        return NULL;

    job.values = values.buf, job.size = values.len / (Py_ssize_t)sizeof(float);
    job.slots = (uint32_t)(counts.len / sizeof(int64_t));
    if (job.width > 0) {
        if (!(fits = job.slots >= 3))
            PyErr_Format(PyExc_ValueError, "equal buckets need three counts or more");
        plan_even_buckets(&job);
    } else if (job.slots) {
        job.cells = table.buf, job.only_counts = 0;
        fits = fits_table(&job, &table);
    }
    PyObject *result = fits ? run(level, threads, &job, counts.buf) : NULL;
    PyBuffer_Release(&values);
    PyBuffer_Release(&counts);
    PyBuffer_Release(&table);
    return result;
}

/* For small tensors, whose time goes in Python's handling of the many empty default buckets. */
static PyObject *scan_default(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer values, table;
    Job job = {.slots = MOST_DEFAULT_SLOTS};
    int level, threads;
    if (!PyArg_ParseTuple(args, "iiy*fy*", &level, &threads, &values, &job.scale, &table))
        return NULL;
    job.values = values.buf, job.size = values.len / (Py_ssize_t)sizeof(float), job.cells = table.buf;
    int64_t counts[MOST_DEFAULT_SLOTS] = {0};
    PyObject *sums = fits_table(&job, &table) ? run(level, threads, &job, counts) : NULL;
    PyBuffer_Release(&values);
    PyBuffer_Release(&table);
    Py_ssize_t first = 0, stop = MOST_DEFAULT_SLOTS;
    while (stop && !counts[stop - 1])
        stop--;
    while (first < stop && !counts[first])
        first++;
    return sums ? Py_BuildValue("Nny#", sums, first, counts + first, (stop - first) * 8) : NULL;
}

static PyObject *scan_difference(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer values, less;
    int level, threads;
    if (!PyArg_ParseTuple(args, "iiy*y*", &level, &threads, &values, &less))
        return NULL;
    Job job = {.values = values.buf, .less = less.buf, .scale = 1};
    job.size = values.len / (Py_ssize_t)sizeof(float);
    PyObject *result = values.len == less.len ? run(level, threads, &job, NULL)
                                              : PyErr_Format(PyExc_ValueError, "the sizes differ");
    PyBuffer_Release(&values);
    PyBuffer_Release(&less);
    return result;
}

static PyObject *squeeze(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer edges, counts;
    PyObject *result = NULL;
    double limit;
    if (!PyArg_ParseTuple(args, "y*y*d", &edges, &counts, &limit))
        return NULL;
    const Py_ssize_t n = counts.len / 8;
    double *out = edges.len == counts.len + 8 ? PyMem_Malloc(2 * counts.len + 1) : NULL;
    if (out) {
        const int64_t *count = counts.buf;
        Py_ssize_t kept = 0;
        for (Py_ssize_t i = 0; i < n; i++) {
            if (count[i] > 0 || (kept && i + 1 < n && count[i + 1] > 0)) {
                const double edge = ((const double *)edges.buf)[i + 1];
                out[kept] = edge < -limit ? -limit : edge > limit ? limit : edge;
                out[n + kept++] = (double)count[i];
            }
        }
        result = Py_BuildValue("y#y#", out, kept * 8, out + n, kept * 8);
    } else {
        PyErr_Format(PyExc_ValueError, "a histogram needs one more edge than it has counts");
    }
    PyMem_Free(out);
    PyBuffer_Release(&edges);
    PyBuffer_Release(&counts);
    return result;
}

static PyMethodDef methods[] = {
    {"scan", scan, METH_VARARGS,
     "scan(level, threads, values, scale[, only_counts, counts, cells[, low, high, width]])\n"
     "Return the count, min, max, shift, sum and squares of the finite values times scale."},
    {"scan_default", scan_default, METH_VARARGS,
     "scan_default(level, threads, values, scale, cells)\n"
     "Return the same, the first slot that is filled, and the counts from there to the last."},
    {"scan_difference", scan_difference, METH_VARARGS,
     "scan_difference(level, threads, values, less)\nReturn the same for values - less."},
    {"squeeze", squeeze, METH_VARARGS,
     "squeeze(edges, counts, limit)\nReturn the right edges and counts that are drawn, as doubles."},
    {0},
};

static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "_kernel", .m_methods = methods};

PyMODINIT_FUNC PyInit__kernel(void) { return PyModule_Create(&module); }
