// `tandem bench clicks`: synthetic rows in Criteo's format. Each column's categories follow a Zipf
// law, and a click is drawn from a hidden model of single categories and of one pair.

#include <cmath>
#include <random>
#include <string>

#include "absl/random/distributions.h"
#include "common/base/file.h"
#include "common/base/status.h"
#include "common/layout/layout.h"
#include "kernels/ops/portable.h"
#include "tools/bench/benchmarks.h"

namespace tandem {
namespace {

void AppendRow(const Flags& flags, std::mt19937_64& random, std::string& text) {
  const size_t label = text.size();
  text += '0';
  double logit = -1.3;
  double pair = 0.7;
  for (int column = 0; column < 39; ++column) {
    text += '\t';
    if (random() % 20 == 0) continue;
    const bool count = column < 13;
    const uint64_t value = absl::Zipf<uint64_t>(random, count ? 9999 : flags.keys - 1, flags.zipf);
    const uint64_t key = ops::SubSeed(column, value);
    if (count) {
      absl::StrAppend(&text, value);
      logit += (column % 2 == 0 ? 0.05 : -0.05) * std::log1p(value);
    } else {
      absl::StrAppend(&text, absl::Hex(key >> 32, absl::kZeroPad8));
      logit += 0.25 * Bell(ops::Mix64(key));
    }
    if (column == 13 || column == 14) pair *= Bell(ops::Mix64(~key));
  }
  if (absl::Bernoulli(random, 1 / (1 + std::exp(-logit - pair)))) text[label] = '1';
  text += '\n';
}

}  // namespace

absl::Status WriteClicks(const Flags& flags) {
  ASSIGN_OR_RETURN(const std::unique_ptr<AtomicFile> file, AtomicFile::Create(flags.out));
  std::mt19937_64 random(flags.seed);
  std::string text;
  for (int64_t row = 0, written = 0; row < flags.rows; written += std::ssize(text)) {
    for (text.clear(); row < flags.rows && text.size() < 1 << 20; ++row)
      AppendRow(flags, random, text);
    RETURN_IF_ERROR(file->WriteAt(written, text));
  }
  return file->Commit();
}

}  // namespace tandem
