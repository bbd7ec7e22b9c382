#pragma once

#include <cmath>
#include <cstdint>
#include <random>

#include "gaussprop/array.hpp"

namespace gaussprop::switching {

/// An unrelated seed for each `index`: Steele, Lea and Flood's SplitMix64.
inline std::uint64_t substream(std::uint64_t seed, Index index) {
  const auto mix = [](std::uint64_t z) {
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
  };
  return mix(mix(seed + 1) + 0x9e3779b97f4a7c15 * static_cast<std::uint64_t>(index + 2));
}

/// Draws that follow from the seed alone: the standard fixes its engines, but not its
/// distributions.
class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}

  /// In [0, 1).
  double uniform() { return static_cast<double>(engine_() >> 11) * 0x1p-53; }

  /// One of 0 to `count` - 1.
  Index below(Index count) { return static_cast<Index>(uniform() * static_cast<double>(count)); }

  /// Marsaglia's polar method, which gives two draws at a time.
  double normal() {
    has_spare_ = !has_spare_;
    if (!has_spare_) return spare_;
    double u, v, square;
    do {
      u = 2 * uniform() - 1;
      v = 2 * uniform() - 1;
      square = u * u + v * v;
    } while (square >= 1 || square == 0);
    const double scale = std::sqrt(-2 * std::log(square) / square);
    spare_ = v * scale;
    return u * scale;
  }

  /// An index drawn with these log probabilities. Rounding never picks one of probability zero.
  Index category(const double* log_probs, Index count) {
    double left = uniform();
    Index chosen = 0;
    for (Index k = 0; k < count && left >= 0; ++k) {
      const double p = std::exp(log_probs[k]);
      if (p > 0) chosen = k;
      left -= p;
    }
    return chosen;
  }

 private:
  std::mt19937_64 engine_;
  double spare_ = 0;
  bool has_spare_ = false;
};

}  // namespace gaussprop::switching
