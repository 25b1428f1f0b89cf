// Kernels as a small training program has them. They know nothing of opcheck.
#pragma once

#include <cmath>

// Keeps each row's 1 / rms for the backward pass.
inline void rms_norm(float* out, float* scales, const float* x, const float* weight, int rows,
                     int n, float eps) {
  for (int r = 0; r < rows; ++r, x += n, out += n) {
    float squares = 0;
    for (int j = 0; j < n; ++j) squares += x[j] * x[j];
    scales[r] = 1 / std::sqrt(squares / n + eps);
    for (int j = 0; j < n; ++j) out[j] = x[j] * scales[r] * weight[j];
  }
}

// Adds to both gradients.
inline void rms_norm_backward(float* dx, float* dweight, const float* v, const float* x,
                              const float* weight, const float* scales, int rows, int n) {
  for (int r = 0; r < rows; ++r, x += n, v += n, dx += n) {
    float slope = 0;
    for (int j = 0; j < n; ++j) slope += v[j] * weight[j] * (x[j] * scales[r]) / n;
    for (int j = 0; j < n; ++j) {
      dweight[j] += v[j] * (x[j] * scales[r]);
      dx[j] += scales[r] * (v[j] * weight[j] - x[j] * scales[r] * slope);
    }
  }
}

// c = a b, row-major, with leading dimensions as in BLAS.
inline void multiply(int m, int n, int k, const float* a, int lda, const float* b, int ldb,
                     float* c, int ldc) {
  for (int i = 0; i < m; ++i) {
    for (int j = 0; j < n; ++j) {
      float sum = 0;
      for (int p = 0; p < k; ++p) sum += a[i * lda + p] * b[p * ldb + j];
      c[i * ldc + j] = sum;
    }
  }
}

template <class T>
void soft_cap(T* out, const T* x, int n, float cap) {
  for (int i = 0; i < n; ++i) out[i] = cap * std::tanh(x[i] / cap);
}
