// `softmax bench` prints one JSON line of samples for each shape. `softmax check` exits 0 when the
// kernel agrees with the CPU.
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <string>
#include <vector>

#include "softmax.cuh"

constexpr int kRows = 2048;
constexpr size_t kLargerThanL2 = 256 << 20;

void require_success(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "%s\n", cudaGetErrorString(status));
  std::exit(1);
}

int get_setting(const char* name, int default_value) {
  const char* text = std::getenv(name);
  return text ? std::atoi(text) : default_value;
}

void bench(const float* in, float* out, int columns) {
  const int warmup = get_setting("ACF_GATE_WARMUP", 50);
  const int trials = get_setting("ACF_GATE_TRIALS", 100);
  void* flush;
  cudaEvent_t start, end;
  require_success(cudaMalloc(&flush, kLargerThanL2));
  require_success(cudaEventCreate(&start));
  require_success(cudaEventCreate(&end));
  std::printf(R"({"case": "columns=%d", "unit": "ms", "samples": [)", columns);
  for (int trial = -warmup; trial < trials; ++trial) {
    require_success(cudaMemsetAsync(flush, 0, kLargerThanL2));
    require_success(cudaEventRecord(start));
    softmax<<<kRows, kThreads>>>(in, out, columns);
    require_success(cudaEventRecord(end));
    require_success(cudaGetLastError());
    require_success(cudaEventSynchronize(end));
    float ms;
    require_success(cudaEventElapsedTime(&ms, start, end));
    if (trial >= 0) std::printf("%s%.7g", trial ? ", " : "", ms);
  }
  std::puts("]}");
  require_success(cudaFree(flush));
}

void check(const std::vector<float>& input, const float* in, float* out, int columns) {
  std::vector<float> actual(input.size());
  softmax<<<kRows, kThreads>>>(in, out, columns);
  require_success(cudaGetLastError());
  const size_t size = actual.size() * sizeof(float);
  require_success(cudaMemcpy(actual.data(), out, size, cudaMemcpyDeviceToHost));
  for (size_t row = 0; row < input.size(); row += columns) {
    double total = 0;
    for (int i = 0; i < columns; ++i) total += std::exp(double(input[row + i]));
    for (int i = 0; i < columns; ++i) {
      const double expected = std::exp(double(input[row + i])) / total;
      if (std::abs(actual[row + i] - expected) <= 1e-4 * expected) continue;  // false for NaN
      std::fprintf(stderr, "element %zu is %g, not %g\n", row + i, actual[row + i], expected);
      std::exit(1);
    }
  }
}

int main(int argc, char** argv) {
  const bool is_check = argc > 1 && std::string(argv[1]) == "check";
  for (int columns : {1024, 4096, 5000}) {
    std::vector<float> input(size_t(kRows) * columns);
    std::minstd_rand random(0);
    std::uniform_real_distribution<float> logit(-5, 5);
    for (float& value : input) value = logit(random);
    const size_t bytes = input.size() * sizeof(float);
    float *in, *out;
    require_success(cudaMalloc(&in, bytes));
    require_success(cudaMalloc(&out, bytes));
    require_success(cudaMemcpy(in, input.data(), bytes, cudaMemcpyHostToDevice));
    is_check ? check(input, in, out, columns) : bench(in, out, columns);
    require_success(cudaFree(in));
    require_success(cudaFree(out));
  }
}
