// Scales and cuts a picture to the shape of a model's input.
#pragma once

#include <cstdint>
#include <vector>

#include "proto/schema.pb.h"
#include "worker/data/images/picture.h"

namespace tandem {

// Scales the picture to cover height x width, and cuts out the middle. The result is channels
// first, and grey if `channels` is 1, and otherwise RGB.
//
// Under Schema::PILLOW it is, for a square, what torchvision's Resize and CenterCrop make of a
// Pillow image, to the bit.
std::vector<uint8_t> ResizeAndCrop(const Picture& picture, int channels, int height, int width,
                                   Schema::ImageRules rules);

}  // namespace tandem
