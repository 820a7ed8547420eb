#include "server/shard/table/checkpoint_chain.h"

#include <algorithm>
#include <utility>

namespace tandem {
namespace {

constexpr int kLongestChain = 32;

// Rows are only ever added, so `more` is never the shorter.
void Include(const std::vector<bool>& more, std::vector<bool>& slots) {
  slots.resize(more.size());
  for (size_t slot = 0; slot < more.size(); ++slot) slots[slot] = slots[slot] || more[slot];
}

}  // namespace

void CheckpointChain::OnCut(RowStore& store) {
  Include(store.TakeChanged(), since_latest_);
  replaced_at_cut_ = store.replaced();
}

const std::vector<bool>* CheckpointChain::ChooseRows(uint64_t number, uint64_t base) {
  if (base == latest_.number) {
    base_ = latest_;
    since_base_.clear();
  }
  Include(std::exchange(since_latest_, {}), since_base_);
  const int64_t rows = std::ssize(since_base_);
  const int64_t changed = std::ranges::count(since_base_, true);
  // A chain's files stay within twice the range's size.
  const bool builds_on_base = base != 0 && base == base_.number &&
                              base_.replaced == replaced_at_cut_ && 2 * changed < rows &&
                              base_.checkpoints < kLongestChain && base_.rows + changed <= 2 * rows;
  latest_ = builds_on_base
                ? Link{number, base_.checkpoints + 1, base_.rows + changed, replaced_at_cut_}
                : Link{number, 1, rows, replaced_at_cut_};
  return builds_on_base ? &since_base_ : nullptr;
}

}  // namespace tandem
