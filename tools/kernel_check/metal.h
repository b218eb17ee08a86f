// Stands in for Metal and for MLX's prelude, with every name that a generated kernel may use.
#pragma once

#ifdef __CUDACC__
#define FUNCTION __device__ inline
using float16_t = __half;
using bfloat16_t = __nv_bfloat16;
#ifndef INFINITY
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fc00000)
#endif
#else
#include <math.h>
#include <stdint.h>
#include <string.h>
#define FUNCTION inline

struct uint3 {
  unsigned x, y, z;
};

// A pointer into one address space converts to no other pointer, so text that assumes a space fails.
struct Device;
struct Constant;
template <typename T, typename Space>
struct Pointer {
  T* data;
  T& operator[](uint64_t index) const { return data[index]; }
};

// Neither half type converts without being asked, and neither has arithmetic.
struct float16_t {
  _Float16 value;
  explicit float16_t(float wide) : value(wide) {}
  explicit operator float() const { return value; }
};

struct bfloat16_t {
  uint16_t bits;
  explicit bfloat16_t(float wide) {
    uint32_t all;
    memcpy(&all, &wide, 4);
    bits = wide != wide ? 0x7fc0 : (all + 0x7fff + (all >> 16 & 1)) >> 16;
  }
  explicit operator float() const {
    uint32_t all = uint32_t(bits) << 16;
    float wide;
    memcpy(&wide, &all, 4);
    return wide;
  }
};
#endif

using uint = unsigned;

namespace metal {
FUNCTION float fabs(float x) { return fabsf(x); }
FUNCTION bool isnan(float x) { return x != x; }

namespace precise {
FUNCTION float exp(float x) { return expf(x); }
FUNCTION float log(float x) { return logf(x); }
FUNCTION float sqrt(float x) { return sqrtf(x); }
FUNCTION float rsqrt(float x) { return 1.0f / sqrtf(x); }
FUNCTION float tanh(float x) { return tanhf(x); }
}  // namespace precise
}  // namespace metal
