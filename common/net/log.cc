#include "common/net/log.h"

#include <algorithm>
#include <memory>
#include <string>

#include "absl/strings/ascii.h"
#include "nlohmann/json.hpp"
#include "spdlog/pattern_formatter.h"
#include "spdlog/spdlog.h"

namespace tandem {
namespace {

// Registered only while the log is JSON.
constexpr char kJsonLog[] = "json";

class OneLine final : public spdlog::custom_flag_formatter {
 public:
  explicit OneLine(LogFormat format) : format_(format) {}

  void format(const spdlog::details::log_msg& entry, const std::tm& /*time*/,
              spdlog::memory_buf_t& out) override {
    std::string text(entry.payload.begin(), entry.payload.end());
    if (format_ == JSON) {
      text = nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
    } else {
      std::ranges::replace_if(text, absl::ascii_iscntrl, ' ');
    }
    out.append(text);
  }

  std::unique_ptr<custom_flag_formatter> clone() const override {
    return std::make_unique<OneLine>(format_);
  }

 private:
  LogFormat format_;
};

}  // namespace

void SetLogFormat(LogFormat format) {
  auto formatter = std::make_unique<spdlog::pattern_formatter>();
  formatter->add_flag<OneLine>('*', format)
      .set_pattern(format == JSON ? R"({"time":"%Y-%m-%dT%H:%M:%S.%e%z","level":"%l","message":%*})"
                                  : "%Y-%m-%d %H:%M:%S.%e %^%l%$ %*");
  spdlog::set_formatter(std::move(formatter));
  if (format == JSON) spdlog::register_or_replace(spdlog::default_logger()->clone(kJsonLog));
}

void LogLastError(std::string_view message) {
  if (const auto json = spdlog::get(kJsonLog)) return json->error("{}", message);
  fmt::println(stderr, "error: {}", message);
}

}  // namespace tandem
