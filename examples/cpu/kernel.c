// y = x A in single precision, with Kahan's compensation so that long sums stay accurate.
#include <stddef.h>

void vector_matrix(size_t rows, size_t columns, const float *restrict x, const float *restrict a,
                   float *restrict y, float *restrict lost) {
  for (size_t j = 0; j < columns; ++j) y[j] = lost[j] = 0;
  for (size_t i = 0; i < rows; ++i) {
    for (size_t j = 0; j < columns; ++j) {
      const float term = x[i] * a[i * columns + j] - lost[j];
      const float sum = y[j] + term;
      lost[j] = (sum - y[j]) - term;  // zero in exact arithmetic, which some flags assume
      y[j] = sum;
    }
  }
}
