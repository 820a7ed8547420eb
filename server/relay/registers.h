// A relay's summing core. It allocates nothing and has no floating point, so that it could run in a
// switch or in XDP.
//
// There is a register array for each value of a row, and one for the count of its updates. A row's
// rank is its place in each, so an update touches each array once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace tandem {

class Registers {
 public:
  static constexpr size_t WordsFor(size_t rows, size_t width) { return rows * (1 + width); }

  // `words` are zeros, and outlive it.
  Registers(std::span<int32_t> words, size_t width) : words_(words), width_(width) {}

  // If any sum would leave 32 bits, it changes nothing and returns false.
  bool Add(size_t rank, const int32_t* values) {
    int32_t* row = &words_[rank * (1 + width_)];
    // A sum has overflowed if its sign is that of neither term.
    uint32_t overflow = 0;
    for (size_t i = 0; i < width_; ++i) {
      const auto a = static_cast<uint32_t>(row[1 + i]);
      const auto b = static_cast<uint32_t>(values[i]);
      overflow |= ((a + b) ^ a) & ((a + b) ^ b);
    }
    if (overflow >> 31 != 0) return false;
    for (size_t i = 0; i < width_; ++i) row[1 + i] += values[i];
    ++row[0];
    if (rank >= end_) end_ = rank + 1;
    return true;
  }

  // Calls take(rank, count, sums) for each row that has any update, and clears it.
  template <typename Take>
  void Drain(Take&& take) {
    for (size_t rank = 0; rank < end_; ++rank) {
      int32_t* row = &words_[rank * (1 + width_)];
      if (row[0] == 0) continue;
      take(rank, row[0], row + 1);
      for (size_t i = 0; i <= width_; ++i) row[i] = 0;
    }
    end_ = 0;
  }

 private:
  // The arrays are interleaved, which suits a cache.
  std::span<int32_t> words_;
  size_t width_;
  size_t end_ = 0;
};

}  // namespace tandem
