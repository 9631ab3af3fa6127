// `main bench` prints one JSON line of samples for each shape. `main check` exits 0 when the kernel
// is as accurate as a compensated sum must be.
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

void vector_matrix(size_t, size_t, const float *, const float *, float *, float *);

enum { kMost = 1 << 16, kMostColumns = 256 };
static _Alignas(64) float x[kMost], a[kMost], y[kMostColumns], lost[kMostColumns];

static int setting(const char *name, int otherwise) {
  const char *text = getenv(name);
  return text ? atoi(text) : otherwise;
}

// This thread's own time, which other programs disturb less than they do the wall clock.
static double microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

static void bench(size_t rows, size_t columns) {
  const int warmup = setting("ACF_GATE_WARMUP", 50), trials = setting("ACF_GATE_TRIALS", 100);
  printf("{\"case\": \"columns=%zu\", \"unit\": \"us\", \"samples\": [", columns);
  for (int trial = -warmup; trial < trials; ++trial) {
    const double start = microseconds();
    for (int repeat = 0; repeat < 4; ++repeat) vector_matrix(rows, columns, x, a, y, lost);
    const double took = (microseconds() - start) / 4;
    if (trial >= 0) printf("%s%.7g", trial ? ", " : "", took);
  }
  puts("]}");
}

static void check(size_t rows, size_t columns) {
  vector_matrix(rows, columns, x, a, y, lost);
  for (size_t j = 0; j < columns; ++j) {
    double expected = 0;
    for (size_t i = 0; i < rows; ++i) expected += (double)x[i] * a[i * columns + j];
    const double error = y[j] / expected - 1;
    if (error > -2e-7 && error < 2e-7) continue;  // false for NaN
    fprintf(stderr, "column %zu is off by %.2g of its value\n", j, error);
    exit(1);
  }
}

int main(int argc, char **argv) {
  const size_t shapes[] = {64, 256, 100};
  for (size_t i = 0; i < kMost; ++i) {
    x[i] = (float)rand() / (float)RAND_MAX;
    a[i] = (float)rand() / (float)RAND_MAX;
  }
  for (int at = 0; at < 3; ++at)
    (argc > 1 && !strcmp(argv[1], "check") ? check : bench)(kMost / shapes[at], shapes[at]);
}
