#include "worker/data/images/resize.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace tandem {
namespace {

// The source pixels, and their weights, that make one pixel along one axis.
template <typename Weight>
struct Taps {
  int first;
  std::vector<Weight> weights;
};

// Pillow's weights are fixed-point numbers with this many bits after the point.
constexpr int kWeightBits = 22;
constexpr int32_t kHalfWeight = 1 << (kWeightBits - 1);

uint8_t RoundedSum(int32_t sum) {
  return static_cast<uint8_t>(std::min((sum + kHalfWeight) >> kWeightBits, 255));
}

// Pillow's bilinear filter from `from` pixels to `scaled`, for the `kept` in the middle of those.
// It is a triangle, widened when shrinking so that every source pixel counts.
std::vector<Taps<int32_t>> BilinearTaps(int from, int64_t scaled, int kept) {
  const double step = static_cast<double>(from) / static_cast<double>(scaled);
  const double radius = std::max(step, 1.0);
  // torchvision rounds a half to the even side.
  const double margin = std::nearbyint(static_cast<double>(scaled - kept) / 2);
  std::vector<Taps<int32_t>> all;
  std::vector<double> weights;
  for (int i = 0; i < kept; ++i) {
    const double centre = (margin + i + 0.5) * step;
    const int first = std::max(static_cast<int>(std::floor(centre - radius + 0.5)), 0);
    const int end = std::min(static_cast<int>(std::floor(centre + radius + 0.5)), from);
    weights.clear();
    double sum = 0;
    for (int at = first; at < end; ++at)
      sum += weights.emplace_back(std::max(1 - std::abs((at - centre + 0.5) * (1 / radius)), 0.0));
    Taps<int32_t>& taps = all.emplace_back(Taps<int32_t>{first});
    for (const double weight : weights) {
      taps.weights.push_back(
          static_cast<int32_t>(std::floor(weight / sum * (1 << kWeightBits) + 0.5)));
    }
  }
  return all;
}

// A run of rows or of columns.
struct Band {
  int first;
  int count;
};

// Returns the source pixels that `all` read, and makes `all` count from the first of them.
Band Rebase(std::vector<Taps<int32_t>>& all) {
  const int first = all.front().first;
  for (Taps<int32_t>& taps : all) taps.first -= first;
  return {first, all.back().first + static_cast<int>(all.back().weights.size())};
}

Picture ScaleAcross(const Picture& picture, const std::vector<Taps<int32_t>>& across, Band rows) {
  Picture scaled{rows.count, static_cast<int>(across.size()),
                 std::vector<uint8_t>(3 * across.size() * rows.count)};
  for (int y = 0; y < scaled.height; ++y) {
    for (int x = 0; x < scaled.width; ++x) {
      const uint8_t* source = picture.pixel(rows.first + y, across[x].first);
      std::array<int32_t, 3> sums{};
      for (const int32_t weight : across[x].weights) {
        for (int32_t& sum : sums) sum += weight * *source++;
      }
      std::ranges::transform(sums, scaled.pixel(y, x), RoundedSum);
    }
  }
  return scaled;
}

Picture ScaleDown(const Picture& picture, const std::vector<Taps<int32_t>>& down, Band columns) {
  Picture scaled{static_cast<int>(down.size()), columns.count,
                 std::vector<uint8_t>(3 * down.size() * columns.count)};
  std::vector<int32_t> sums(size_t{3} * columns.count);
  for (int y = 0; y < scaled.height; ++y) {
    std::ranges::fill(sums, 0);
    int row = down[y].first;
    for (const int32_t weight : down[y].weights) {
      const uint8_t* source = picture.pixel(row++, columns.first);
      for (int32_t& sum : sums) sum += weight * *source++;
    }
    std::ranges::transform(sums, scaled.pixel(y, 0), RoundedSum);
  }
  return scaled;
}

Picture ResizeAsPillow(const Picture& picture, int height, int width) {
  // The side that overhangs is rounded down.
  const int64_t scaled_height =
      std::max<int64_t>(height, int64_t{width} * picture.height / picture.width);
  const int64_t scaled_width =
      std::max<int64_t>(width, int64_t{height} * picture.width / picture.height);
  auto down = BilinearTaps(picture.height, scaled_height, height);
  auto across = BilinearTaps(picture.width, scaled_width, width);
  // Values are rounded to bytes between the two passes, so their order is that of Pillow 13.
  if (picture.height - scaled_height > std::max<int64_t>(0, 2 * (picture.width - scaled_width))) {
    const Band columns = Rebase(across);
    return ScaleAcross(ScaleDown(picture, down, columns), across, {0, height});
  }
  const Band rows = Rebase(down);
  return ScaleDown(ScaleAcross(picture, across, rows), down, {0, width});
}

// The same triangle for Schema::PNG_AND_JPEG, which has one `step` for both axes.
std::vector<Taps<float>> FloatTaps(int from, int to, double step) {
  std::vector<Taps<float>> all;
  const double radius = std::max(step, 1.0);
  for (int i = 0; i < to; ++i) {
    const double centre = (from - to * step) / 2 + (i + 0.5) * step;
    Taps<float>& taps =
        all.emplace_back(Taps<float>{std::max(static_cast<int>(std::lround(centre - radius)), 0)});
    float sum = 0;
    for (int at = taps.first; at < std::min(static_cast<int>(std::lround(centre + radius)), from);
         ++at) {
      sum += taps.weights.emplace_back(std::max(1 - std::abs(at + 0.5 - centre) / radius, 0.0));
    }
    for (float& weight : taps.weights) weight /= sum;
  }
  return all;
}

Picture ResizeInFloats(const Picture& picture, int height, int width) {
  const double step = std::min(static_cast<double>(picture.height) / height,
                               static_cast<double>(picture.width) / width);
  const auto down = FloatTaps(picture.height, height, step);
  const auto across = FloatTaps(picture.width, width, step);
  Picture resized{height, width, std::vector<uint8_t>(size_t{3} * height * width)};
  std::vector<float> line(size_t{3} * picture.width);
  for (int y = 0; y < height; ++y) {
    std::ranges::fill(line, 0.0F);
    const uint8_t* source = picture.pixel(down[y].first, 0);
    for (const float weight : down[y].weights) {
      for (float& value : line) value += weight * static_cast<float>(*source++);
    }
    for (size_t i = 0; i < 3 * across.size(); ++i) {
      const Taps<float>& taps = across[i / 3];
      float value = 0;
      for (size_t t = 0; t < taps.weights.size(); ++t)
        value += taps.weights[t] * line[3 * (taps.first + t) + i % 3];
      resized.pixel(y, 0)[i] = static_cast<uint8_t>(std::min(std::lround(value), 255L));
    }
  }
  return resized;
}

// The luma of ITU-R BT.601. The two sets of rules round its coefficients differently.
uint8_t Luma(const uint8_t* rgb, Schema::ImageRules rules) {
  return static_cast<uint8_t>(rules == Schema::PNG_AND_JPEG
                                  ? (299 * rgb[0] + 587 * rgb[1] + 114 * rgb[2] + 500) / 1000
                                  : (19595 * rgb[0] + 38470 * rgb[1] + 7471 * rgb[2] + 32768) >>
                                        16);
}

}  // namespace

std::vector<uint8_t> ResizeAndCrop(const Picture& picture, int channels, int height, int width,
                                   Schema::ImageRules rules) {
  const Picture resized = rules == Schema::PNG_AND_JPEG ? ResizeInFloats(picture, height, width)
                                                        : ResizeAsPillow(picture, height, width);
  const int64_t area = resized.area();
  std::vector<uint8_t> planes((channels == 1 ? 1 : 3) * area);
  for (int64_t i = 0; i < area; ++i) {
    if (channels == 1) {
      planes[i] = Luma(&resized.rgb[3 * i], rules);
    } else {
      for (int c = 0; c < 3; ++c) planes[c * area + i] = resized.rgb[3 * i + c];
    }
  }
  return planes;
}

}  // namespace tandem
