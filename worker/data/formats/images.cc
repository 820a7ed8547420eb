// Folders of PNG and JPEG files. A picture's class is the name of the folder, directly under the
// one given, that holds it.

#include <algorithm>
#include <array>
#include <system_error>

#include "absl/strings/ascii.h"
#include "common/base/status.h"
#include "utf8_validity.h"
#include "worker/data/formats/column_builder.h"
#include "worker/data/formats/picture.h"
#include "worker/data/formats/readers.h"

namespace tandem {
namespace {

struct Item {
  Path file;
  // Empty for a file that lies in no class's folder.
  std::string label;

  auto operator<=>(const Item&) const = default;
};

// Lists the pictures in the order of their names, and notes what else there is.
absl::Status List(const Path& root, const Roots& allowed, std::vector<Item>& items,
                  std::vector<std::string>& notes) {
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
    if (IsPictureName(path)) {
      found.push_back(
          {path, entry.depth() > 0 ? path.lexically_relative(root).begin()->string() : ""});
    } else {
      others.push_back(path);
    }
  }
  if (error) return absl::ErrnoToStatus(error.value(), "cannot list " + root.string());
  if (found.empty())
    return Invalid(root.string(),
                   " is a folder with no PNG or JPEG files; for other files, give a glob");
  if (!others.empty()) {
    notes.push_back(absl::StrCat(
        others.size(), " files that are not PNG or JPEG are left out, such as ", others[0]));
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

std::vector<int64_t> ShapeFor(const ScanRequest& request, const Picture& first) {
  if (request.known != nullptr && request.known->shape_size() == 3) {
    return {request.known->shape().begin(), request.known->shape().end()};
  }
  if (const int side = request.config.image_size(); side > 0) return {3, side, side};
  if (std::max(first.height, first.width) > 256) return {3, 224, 224};
  return {3, first.height, first.width};
}

}  // namespace

bool IsPictureName(const Path& file) {
  const std::string extension = absl::AsciiStrToLower(file.extension().string());
  return extension == ".png" || extension == ".jpg" || extension == ".jpeg";
}

bool IsHiddenFromImages(const std::string& name) {
  return name.starts_with('.') || name == "__MACOSX";
}

absl::Status ReadImages(const ScanRequest& request, Scan& scan) {
  std::vector<Item> items;
  for (const Path& root : request.files)
    RETURN_IF_ERROR(List(root, request.roots, items, scan.notes));
  if (request.needs_labels && std::ranges::all_of(items, IsInSplit)) {
    return Invalid(items[0].file.string(), " would have the class ", Quoted(items[0].label),
                   ", which names a part of the data; give data.train and data.test each the "
                   "folder that holds the classes' folders");
  }
  LabelBuilder labels;
  std::vector<int64_t> shape;
  for (const Item& item : items) {
    const std::optional<int> label = request.needs_labels ? labels.AddWord(item.label) : 0;
    if (!label.has_value() ||
        (request.needs_labels &&
         (item.label.empty() || !utf8_range::IsStructurallyValid(item.label)))) {
      return Invalid(item.file.string(),
                     " needs to be in a folder that is named, in UTF-8, for its class; give the "
                     "folder that holds the classes' folders");
    }
    ASSIGN_OR_RETURN(const Picture picture, ReadPicture(item.file));
    if (shape.empty()) shape = ShapeFor(request, picture);
    std::vector<uint8_t> planes =
        Fit(picture, static_cast<int>(shape[1]), static_cast<int>(shape[2]));
    if (shape[0] == 1) {
      // For a model that was trained on grey images.
      const size_t size = planes.size() / 3;
      for (size_t i = 0; i < size; ++i) {
        planes[i] = static_cast<uint8_t>(
            (299 * planes[i] + 587 * planes[size + i] + 114 * planes[2 * size + i] + 500) / 1000);
      }
      planes.resize(size);
    }
    RETURN_IF_ERROR(scan.AddRow(*label, absl::MakeSpan(planes)));
    if (!request.needs_labels) scan.row_names.push_back(item.file);
  }
  scan.schema.set_pixels(true);
  if (shape[0] != 1) shape[0] = 3;
  scan.schema.mutable_shape()->Assign(shape.begin(), shape.end());
  return labels.Finish(request, *scan.schema.mutable_label());
}

}  // namespace tandem
