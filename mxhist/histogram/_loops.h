/* The loops over one piece of a tensor. _kernel.c compiles them for each instruction set. */
#include <math.h>
#include <stdint.h>
#include <string.h>

#define PIECE 65536
#define BLOCK 1024
#define STRIP 64 /* So many values are placed again, exactly, if one of them is near an edge. */
#define LANES 4  /* Copies of each counter, so that equal neighbours don't wait for each other. */
#define UNROLL 16
#define CELLS 65536
#define SPARE_BITS 12
#define MOST_SLOTS_IN_PAIRS 40
#define INLINE static inline __attribute__((always_inline))

/* Spelled out, since clang doesn't vectorize sums of doubles by itself. */
typedef double Doubles __attribute__((vector_size(32)));
#define VECTORS 4

/* Keys order floats as unsigned integers, whose extremes every compiler can vectorize. */
#define KEY_OF_MINUS_INFINITY 0x007FFFFFu
#define KEY_OF_INFINITY 0xFF800000u

typedef struct {
    Py_ssize_t count;
    uint32_t low, high;  /* Keys. */
    double sum, squares; /* Of (value - shift), which keeps the variance accurate. */
} Moments;
#define NO_MOMENTS ((Moments){0, KEY_OF_INFINITY, KEY_OF_MINUS_INFINITY, 0, 0})

typedef struct {
    const float *values, *less; /* Each value is (values - less) * scale. `less` may be NULL. */
    Py_ssize_t size;
    float scale;
    double shift;
    int only_counts;         /* The caller has the moments, and knows that all values are finite. */
    Moments *moments;        /* One for each piece. */
    uint32_t slots;          /* 0 when only the moments are wanted. */
    const uint32_t *cells;   /* For the default buckets: an entry for each top half of a float. */
    double low, high, width; /* For buckets of one width. */
    int32_t margin;          /* How far a position in float32 may be off, or 0 if too far. */
    int in_pairs;            /* Whether two values share one increment. */
} Job;

INLINE uint32_t key_of(float value) {
    int32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (uint32_t)bits ^ ((uint32_t)(bits >> 31) | 0x80000000u);
}

INLINE float value_of(uint32_t key) {
    const uint32_t bits = key & 0x80000000u ? key ^ 0x80000000u : ~key;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

INLINE void merge(Moments *m, const Moments *more) {
    m->count += more->count, m->sum += more->sum, m->squares += more->squares;
    m->low = more->low < m->low ? more->low : m->low;
    m->high = more->high > m->high ? more->high : m->high;
}

INLINE double first_finite(const Job *job) {
    for (Py_ssize_t i = 0; i < job->size && !job->less; i++)
        if (isfinite(job->values[i] * job->scale))
            return job->values[i] * job->scale;
    return 0;
}

/* Fills `keys`. Returns 0, and adds nothing, if the block holds a NaN or an infinity. */
INLINE int add_moments(const float *x, int n, double shift, uint32_t *keys, Moments *m,
                       const float *upcoming) {
    uint32_t low = UINT32_MAX, high = 0;
    for (int i = 0; i < n; i++) {
        const uint32_t key = keys[i] = key_of(x[i]);
        low = key < low ? key : low;
        high = key > high ? key : high;
    }
    if (low <= KEY_OF_MINUS_INFINITY || high >= KEY_OF_INFINITY)
        return 0;
    Doubles sums[VECTORS] = {0}, squares[VECTORS] = {0};
    int i = 0;
    for (; i + 4 * VECTORS <= n; i += 4 * VECTORS) {
        __builtin_prefetch(upcoming + i);
#pragma GCC unroll 4
        for (int k = 0; k < VECTORS; k++) {
            const float *four = x + i + 4 * k;
            const Doubles d = (Doubles){four[0], four[1], four[2], four[3]} - shift;
            sums[k] += d, squares[k] += d * d;
        }
    }
    Moments block = {n, low, high, 0, 0};
    for (; i < n; i++)
        block.sum += x[i] - shift, block.squares += (x[i] - shift) * (x[i] - shift);
    for (int k = 0; k < 4 * VECTORS; k++)
        block.sum += sums[k / 4][k % 4], block.squares += squares[k / 4][k % 4];
    merge(m, &block);
    return 1;
}

/* The margin covers three roundings in float32, that of `low`, and those of the edges. */
INLINE void plan_even_buckets(Job *job) {
    const double reach = fmax(fabs(job->low), fabs(job->high));
    const double off = fabs(job->low - (float)job->low) + reach * 0x1p-51;
    const double margin = (job->slots * 0x1p-22 + off / job->width) * (1 << SPARE_BITS) + 2;
    const int fits_float32 = reach < 1e30 && job->width > 1e-30;
    job->margin = fits_float32 && margin < 32 ? (int32_t)margin : 0;
    job->in_pairs = job->slots <= MOST_SLOTS_IN_PAIRS && job->size >= PIECE / 2;
}

/* Finds the nearest edge, computes it as numpy.linspace does, and compares. So that it rounds
 * alike, setup.py forbids fusing the multiplication with the addition. */
INLINE void exact_slots(const float *x, int n, const Job *job, uint32_t *slots) {
    const double low = job->low, high = job->high, width = job->width;
    const double per_width = 1 / width, last = job->slots - 3;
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

/* Positions in float32, in fixed point. Returns whether any is too near an edge to be sure. */
INLINE int quick_slots(const float *x, const Job *job, uint32_t *slots) {
    const int32_t one = 1 << SPARE_BITS, margin = job->margin;
    const float low = (float)job->low, per_width = (float)(one / job->width);
    const float least = -0.5f * one, most = (job->slots - 1.5f) * one;
    int32_t nearest = one;
    for (int i = 0; i < STRIP; i++) {
        float position = (x[i] - low) * per_width;
        position = position > least ? position : least;
        position = position < most ? position : most;
        const int32_t fixed = (int32_t)position + one, past_edge = (fixed + margin) & (one - 1);
        slots[i] = (uint32_t)fixed >> SPARE_BITS;
        nearest = past_edge < nearest ? past_edge : nearest;
    }
    return nearest < 2 * margin;
}

INLINE void even_slots(const float *x, int n, const Job *job, uint32_t *slots) {
    int i = 0;
    for (; job->margin && i + STRIP <= n; i += STRIP)
        if (quick_slots(x + i, job, slots + i))
            exact_slots(x + i, STRIP, job, slots + i);
    exact_slots(x + i, n - i, job, slots + i);
}

/* A cell holds at most one edge, and its entry is made so that adding it to a key carries into
 * the top half exactly when the value reaches that edge. Vector gathers are slower than this. */
INLINE size_t slot_of(uint32_t key, const uint32_t *cells) {
    return cells ? (key + cells[key >> 16]) >> 16 : key;
}

/* Counting leaves the memory bus idle, so the `upcoming` values are fetched meanwhile. */
INLINE void count(const uint32_t *keys, int n, const uint32_t *cells, uint32_t *const *lanes,
                  const float *upcoming, int values_per_key) {
    int i = 0;
    for (; i + UNROLL <= n; i += UNROLL) {
        for (int k = 0; k < values_per_key; k++)
            __builtin_prefetch(upcoming + i * values_per_key + k * UNROLL);
#pragma GCC unroll 4
        for (int j = i; j < i + UNROLL; j += LANES) {
            size_t slots[LANES]; /* All look-ups first, so that none waits for an increment. */
            for (int k = 0; k < LANES; k++)
                slots[k] = slot_of(keys[j + k], cells);
            for (int k = 0; k < LANES; k++)
                lanes[k][slots[k]]++;
        }
    }
    for (; i < n; i++)
        lanes[0][slot_of(keys[i], cells)]++;
}

/* The counter of the pair (a, b) is at (a + 1) * slots + b, after those of single values. */
INLINE void count_in_pairs(uint32_t *keys, int n, uint32_t slots, uint32_t *const *lanes,
                           const float *upcoming) {
    const int half = n / 2;
    const uint32_t *second = keys + n - half;
#pragma omp simd
    for (int i = 0; i < half; i++)
        keys[i] = (keys[i] + 1) * slots + second[i];
    count(keys, n - half, NULL, lanes, upcoming, 2);
}

/* The spare counters keep lanes, and threads, out of each other's cache lines and sets. */
INLINE size_t lane_size(const Job *job) {
    return (job->in_pairs ? job->slots + 1 : 1) * (size_t)job->slots + 48;
}

INLINE void scan_piece(const Job *job, Py_ssize_t piece, uint32_t *counters) {
    const size_t size = lane_size(job);
    uint32_t *lanes[LANES];
    for (int k = 0; k < LANES; k++)
        lanes[k] = counters + k * size;
    const Py_ssize_t stop = (piece + 1) * PIECE < job->size ? (piece + 1) * PIECE : job->size;
    const float scale = job->scale;
    float copy[BLOCK];
    uint32_t keys[BLOCK];
    Moments m = NO_MOMENTS;
    for (Py_ssize_t start = piece * PIECE; start < stop; start += BLOCK) {
        const float *x = job->values + start;
        const float *upcoming = job->size - start >= 3 * BLOCK ? x + 2 * BLOCK : x;
        int n = stop - start < BLOCK ? (int)(stop - start) : BLOCK;
        if (job->less) {
            for (int i = 0; i < n; i++)
                copy[i] = x[i] - job->less[start + i];
            x = copy;
        } else if (scale != 1) {
            for (int i = 0; i < n; i++)
                copy[i] = x[i] * scale;
            x = copy;
        }
        if (job->only_counts) {
            m.count += n;
        } else if (!add_moments(x, n, job->shift, keys, &m, upcoming)) {
            int kept = 0;
            for (int i = 0; i < n; i++)
                if (isfinite(x[i]))
                    copy[kept++] = x[i];
            x = copy, n = kept;
            add_moments(x, n, job->shift, keys, &m, upcoming);
        }
        if (job->cells) {
            count(keys, n, job->cells, lanes, upcoming, 1);
        } else if (job->slots) {
            even_slots(x, n, job, keys);
            if (job->in_pairs)
                count_in_pairs(keys, n, job->slots, lanes, upcoming);
            else
                count(keys, n, NULL, lanes, upcoming, 1);
        }
    }
    job->moments[piece] = m;
}
