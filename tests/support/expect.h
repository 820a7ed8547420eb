// Assertions on statuses, and small conveniences that most tests want.
#pragma once

#include <string>

#include "absl/functional/function_ref.h"
#include "common/base/file.h"
#include "common/base/status.h"
#include "gmock/gmock.h"
#include "google/protobuf/message.h"
#include "gtest/gtest.h"

#define EXPECT_OK(expression) EXPECT_EQ(::tandem::StatusOf(expression), absl::OkStatus())
#define ASSERT_OK(expression) ASSERT_EQ(::tandem::StatusOf(expression), absl::OkStatus())
#define EXPECT_ERROR(expression, text) \
  EXPECT_THAT(::tandem::StatusOf(expression).ToString(), ::testing::HasSubstr(text))

namespace tandem {

inline absl::Status StatusOf(const absl::Status& status) { return status; }

template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

void MergeText(const std::string& text, google::protobuf::Message& message);

// Later parts of `text` may set a field again.
template <typename Message>
Message Parse(const std::string& text) {
  Message message;
  MergeText(text, message);
  return message;
}

// A folder for the running test alone, and a new file in it.
Path TestDir();
Path WriteTestFile(const std::string& name, const std::string& contents);

// Polls until `condition` holds, and returns false if it does not within `seconds`.
bool Eventually(absl::FunctionRef<bool()> condition, double seconds = 120);

}  // namespace tandem
