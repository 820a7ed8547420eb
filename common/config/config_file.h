// Reads a config in protobuf text format, applies `--set` overrides, and remembers where each field
// came from, so that an error can point there.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "common/base/file.h"
#include "common/config/schema.h"
#include "google/protobuf/message.h"
#include "google/protobuf/text_format.h"

namespace tandem {

enum class Paths : uint8_t {
  // Relative paths start at the file, and in an override at the current folder.
  kResolve,
  // They stay as written, for another machine to resolve.
  kKeep,
};

class ConfigFile {
 public:
  // Fills `config`, which must outlive this object.
  ConfigFile(google::protobuf::Message* config, Paths paths) : config_(config), paths_(paths) {}

  absl::Status Read(const Path& path);
  // Applies PATH=VALUE, which replaces the field at PATH, be it a value, a list or a message.
  absl::Status Override(const std::string& assignment);
  // An error that says where the field was set.
  absl::Status Blame(const Problem& problem) const;

 private:
  google::protobuf::Message* config_;
  Paths paths_;
  Path path_;
  google::protobuf::TextFormat::ParseInfoTree locations_;
  std::vector<std::string> overrides_;
};

// How many of the file's top-level fields `config`'s type knows: a way to tell kinds of file apart,
// even faulty ones.
int CountKnownFields(const Path& path, const google::protobuf::Message& config);

}  // namespace tandem
