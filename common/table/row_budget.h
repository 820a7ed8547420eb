// Counts the rows that a shard's stores of one table hold together, against the job's limit and the
// machine's free memory. Not thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>

namespace tandem {

class RowBudget {
 public:
  // For rows of that many `floats`. They stay within `most_bytes`, and leave the machine some
  // memory whatever that is.
  RowBudget(int floats, size_t most_bytes);

  // Of one row, with its key.
  size_t stride() const { return stride_; }
  int64_t rows() const { return rows_; }
  int64_t capacity() const { return capacity_; }
  // Whether the last call of Take found no room, and nothing has been released since.
  bool full() const { return full_; }

  // Counts one more row, if there is room for it.
  bool Take();
  void Release(int64_t rows);
  // While it is set, Take calls `free_rows` for as long as there is no room and that returns true.
  void SetReclaimer(std::function<bool()> free_rows) { free_rows_ = std::move(free_rows); }

 private:
  bool HasRoom();

  const size_t stride_;
  const int64_t capacity_;
  int64_t rows_ = 0;
  // The count up to which the machine was last seen to have memory, and how many more rows are to
  // be turned away before it is asked again.
  int64_t granted_ = 0;
  int64_t denials_left_ = 0;
  bool full_ = false;
  std::function<bool()> free_rows_;
};

}  // namespace tandem
