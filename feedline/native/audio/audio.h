// Kernels for sound. Each does the same arithmetic in the same order on every CPU, so its results are the same bits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

// The compiler makes a function twice, and the loader picks the AVX2 one where the CPU has that.
#if defined(__x86_64__) && defined(__linux__) && !defined(__clang__) && __GNUC__ >= 12
#define FEEDLINE_CLONED __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define FEEDLINE_CLONED
#endif
#define FEEDLINE_INLINED inline __attribute__((always_inline))

namespace feedline {

constexpr int kLanes = 8;
typedef float Lanes __attribute__((vector_size(4 * kLanes), aligned(4), may_alias));

// The `length` samples of each channel of a FLAC file, channel after channel, between -1 and 1. False if the file is
// damaged or unusual.
bool decode_flac(const uint8_t* data, size_t size, int channels, int64_t length, float* out);

// Whether `power_spectra` takes frames of this size: an even one with no prime factor above 5.
bool has_fast_transform(int64_t size);

// out[bin][frame] is the squared magnitude of the DFT of signal[frame * hop ...] times the window, for the bins from 0
// to size / 2.
void power_spectra(const float* signal, int64_t frames, int64_t hop, const float* window, int64_t size, float* out);

// out[row][column] is the sum of weights[row][k] * values[k][column], in the order of k. Zero weights are passed over.
void weighted_sums(const float* weights, int64_t rows, int64_t inner, const float* values, int64_t columns, float* out);

// A polyphase filter. Output i lies at input i * down / up, and is the dot product of the taps of phase i % up with the
// `taps` inputs from floor(i * down / up) - reach on. `taps` is a multiple of kLanes.
struct Polyphase {
  const float* table;
  int64_t up, down, taps, reach;
};

// The outputs from `first` on. `signal` holds the inputs from `offset` on, and all other inputs are zero.
void resample(const Polyphase& filter, const float* signal, int64_t length, int64_t offset, int64_t first,
              int64_t count, float* out);

// The difference equation with `size` coefficients in each of a and b, where a[0] is 1.
void recursive_filter(const double* a, const double* b, int64_t size, const double* in, int64_t length, double* out);

// A delay line that is fed back: line[i] = in[i] + feedback * out[i - lag], where out[i] is the line delays[i] samples
// ago, and lag is 0 or 1. A delay between two samples is interpolated. With no lag, delays must be at least 1.
void delay_line(const double* in, const double* delays, int64_t length, double feedback, bool lag, bool quadratic,
                double* out);

}  // namespace feedline
