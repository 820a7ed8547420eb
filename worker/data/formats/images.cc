// Folders of image files. A picture's class is the name of the folder, directly under the one
// given, that holds it.

#include <algorithm>
#include <array>
#include <system_error>
#include <tuple>

#include "absl/strings/ascii.h"
#include "common/base/status.h"
#include "utf8_validity.h"
#include "worker/data/formats/column_builder.h"
#include "worker/data/formats/readers.h"
#include "worker/data/images/read_picture.h"
#include "worker/data/images/resize.h"

namespace tandem {
namespace {

struct Item {
  Path file;
  // Empty for a file that lies in no class's folder.
  std::string label;

  auto operator<=>(const Item&) const = default;
};

// The first three are those of Schema::PNG_AND_JPEG.
constexpr std::array<std::string_view, 8> kPictureExtensions = {".png",  ".jpg", ".jpeg", ".jfif",
                                                                ".webp", ".bmp", ".tif",  ".tiff"};

bool IsPictureNameUnder(Schema::ImageRules rules, const Path& file) {
  const auto end =
      rules == Schema::PNG_AND_JPEG ? kPictureExtensions.begin() + 3 : kPictureExtensions.end();
  return std::find(kPictureExtensions.begin(), end,
                   absl::AsciiStrToLower(file.extension().string())) != end;
}

// Lists the pictures in the order of their names, and notes what else there is.
absl::Status List(const Path& root, const Roots& allowed, Schema::ImageRules rules,
                  std::vector<Item>& items, std::vector<std::string>& notes) {
  if (!std::filesystem::is_directory(root)) {
    items.push_back({root, root.parent_path().filename()});
    return absl::OkStatus();
  }
  std::vector<Item> found;
  std::vector<std::string> others;
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator entry(
           root, std::filesystem::directory_options::follow_directory_symlink, error);
       !error && entry != decltype(entry)(); entry.increment(error)) {
    const Path& path = entry->path();
    if (IsHiddenFromImages(path.filename())) {
      entry.disable_recursion_pending();
      continue;
    }
    if (entry->is_symlink() || entry->is_directory()) RETURN_IF_ERROR(allowed.Check(path));
    if (std::filesystem::is_directory(path)) continue;
    if (IsPictureNameUnder(rules, path)) {
      found.push_back(
          {path, entry.depth() > 0 ? path.lexically_relative(root).begin()->string() : ""});
    } else {
      others.push_back(path);
    }
  }
  if (error) return absl::ErrnoToStatus(error.value(), "cannot list " + root.string());
  const std::string_view formats = rules == Schema::PNG_AND_JPEG ? "PNG or JPEG" : kPictureFormats;
  if (found.empty()) {
    return Invalid(root.string(), " is a folder with no ", formats,
                   " files; for other files, give a glob");
  }
  if (!others.empty()) {
    notes.push_back(absl::StrCat(others.size(), " files that are not ", formats,
                                 " are left out, such as ", others[0]));
  }
  std::sort(found.begin(), found.end());
  items.insert(items.end(), found.begin(), found.end());
  return absl::OkStatus();
}

// Whether the picture's folder is named as a part of a data set is, and not as a class.
bool IsInSplit(const Item& item) {
  constexpr std::array<std::string_view, 9> kSplits = {
      "train", "training", "test", "testing", "val", "valid", "validation", "dev", "eval"};
  return std::ranges::find(kSplits, absl::AsciiStrToLower(item.label)) != kSplits.end();
}

// The height and width of the median picture, by area, among some that are spread over `items`.
absl::StatusOr<std::pair<int, int>> MedianSize(const std::vector<Item>& items,
                                               Schema::ImageRules rules) {
  const size_t count = rules == Schema::PNG_AND_JPEG ? 1 : std::min<size_t>(items.size(), 15);
  std::vector<std::tuple<int64_t, int, int>> sizes;
  for (size_t i = 0; i < count; ++i) {
    ASSIGN_OR_RETURN(const Picture picture,
                     ReadPicture(items[i * items.size() / count].file, rules));
    sizes.emplace_back(picture.area(), picture.height, picture.width);
  }
  std::ranges::sort(sizes);
  const auto [area, height, width] = sizes[count / 2];
  return std::pair(height, width);
}

// Channels, height and width.
absl::StatusOr<std::array<int, 3>> ShapeFor(const ScanRequest& request,
                                            const std::vector<Item>& items) {
  if (request.known != nullptr && request.known->shape_size() == 3) {
    const auto& shape = request.known->shape();
    return std::array{shape[0] == 1 ? 1 : 3, static_cast<int>(shape[1]),
                      static_cast<int>(shape[2])};
  }
  if (const int side = request.config.image_size(); side > 0) return std::array{3, side, side};
  ASSIGN_OR_RETURN(const auto size, MedianSize(items, request.rules.image_rules()));
  if (std::max(size.first, size.second) > 256) return std::array{3, 224, 224};
  return std::array{3, size.first, size.second};
}

}  // namespace

bool IsPictureName(const Path& file) { return IsPictureNameUnder(Schema::PILLOW, file); }

bool IsHiddenFromImages(const std::string& name) {
  return name.starts_with('.') || name == "__MACOSX";
}

absl::Status ReadImages(const ScanRequest& request, Scan& scan) {
  const Schema::ImageRules rules = request.rules.image_rules();
  std::vector<Item> items;
  for (const Path& root : request.files)
    RETURN_IF_ERROR(List(root, request.roots, rules, items, scan.notes));
  if (request.needs_labels && std::ranges::all_of(items, IsInSplit)) {
    return Invalid(items[0].file.string(), " would have the class ", Quoted(items[0].label),
                   ", which names a part of the data; give data.train and data.test each the "
                   "folder that holds the classes' folders");
  }
  LabelBuilder labels;
  ASSIGN_OR_RETURN(const auto shape, ShapeFor(request, items));
  for (const Item& item : items) {
    const std::optional<int> label = request.needs_labels ? labels.AddWord(item.label) : 0;
    if (!label.has_value() ||
        (request.needs_labels &&
         (item.label.empty() || !utf8_range::IsStructurallyValid(item.label)))) {
      return Invalid(item.file.string(),
                     " needs to be in a folder that is named, in UTF-8, for its class; give the "
                     "folder that holds the classes' folders");
    }
    ASSIGN_OR_RETURN(const Picture picture, ReadPicture(item.file, rules));
    std::vector<uint8_t> planes = ResizeAndCrop(picture, shape[0], shape[1], shape[2], rules);
    RETURN_IF_ERROR(scan.AddRow(*label, absl::MakeSpan(planes)));
    if (!request.needs_labels) scan.row_names.push_back(item.file);
  }
  scan.schema.set_pixels(true);
  scan.schema.mutable_shape()->Assign(shape.begin(), shape.end());
  return labels.Finish(request, *scan.schema.mutable_label());
}

}  // namespace tandem
