#include "worker/data/load_data.h"

#include <algorithm>
#include <cmath>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "common/base/status.h"
#include "common/checkpoint/safetensors.h"
#include "common/config/language_model.h"
#include "common/placement/plan.h"
#include "common/schema/categories.h"
#include "common/schema/objective.h"
#include "common/schema/schema.h"
#include "kernels/ops/portable.h"
#include "spdlog/spdlog.h"
#include "worker/data/click_examples.h"
#include "worker/data/examples.h"
#include "worker/data/fashion_mnist.h"
#include "worker/data/job_model_files.h"
#include "worker/data/model_file_checks.h"
#include "worker/data/order.h"
#include "worker/data/packed_examples.h"
#include "worker/data/scan_files.h"
#include "worker/data/token_examples.h"

namespace tandem {
namespace {

using Examples = absl::StatusOr<std::shared_ptr<const Dataset>>;

// Of two examples or more.
int64_t HeldOut(const Job& job, int64_t size) {
  return std::clamp<int64_t>(std::llround(job.data().holdout() * static_cast<double>(size)), 1,
                             size - 1);
}

absl::Status BindTokens(const Job& job, const Source& source, JobData& data) {
  const int context = ContextOf(job.model());
  const int64_t total = source.train->tokens();
  const int64_t cut = source.test != nullptr
                          ? total
                          : total - std::llround(job.data().holdout() * static_cast<double>(total));
  const Examples train = TokenExamples(source.train, data.schema, context, 0, cut);
  const Examples test =
      source.test != nullptr
          ? TokenExamples(source.test, data.schema, context, 0, source.test->tokens())
          : TokenExamples(source.train, data.schema, context, cut, total);
  RETURN_IF_ERROR(WithContext("the training data", train.status()));
  RETURN_IF_ERROR(WithContext("the test data", test.status()));
  data.train = *train;
  data.test = *test;
  return absl::OkStatus();
}

// Whole pieces are held out before any are packed.
absl::Status BindDocuments(const Job& job, const Source& source, JobData& data) {
  if (source.schema.tokenizer_digest() != data.schema.tokenizer_digest())
    return Invalid("this worker's tokenizer or chat template differs from the job's");
  const int context = ContextOf(job.model());
  const int64_t size = source.train->rows();
  if (source.test == nullptr && size < 2)
    return Invalid(job.data().train(), " has one example, so none can be held out; set data.test");
  const bool last = job.data().has_holdout_last() ? job.data().holdout_last()
                                                  : source.train->format == DataConfig::TEXT;
  std::vector<int64_t> pieces(size);
  for (int64_t i = 0; i < size; ++i)
    pieces[i] = last ? i : ExampleAt(i, size, SeedFor(job, Draw::kHoldOut));
  if (source.test != nullptr) {
    ASSIGN_OR_RETURN(data.test, PackedExamples(source.test, context));
  } else {
    const auto held = pieces.end() - HeldOut(job, size);
    ASSIGN_OR_RETURN(data.test, PackedExamples(source.train, {held, pieces.end()}, context));
    pieces.erase(held, pieces.end());
  }
  ASSIGN_OR_RETURN(data.train, PackedExamples(source.train, pieces, context));
  return absl::OkStatus();
}

absl::Status BindRows(const Job& job, const Source& source, JobData& data) {
  if (data.schema.has_clicks()) return BindClicks(job, *source.train, source.test.get(), data);
  const Examples all = RowExamples(source.train, data.schema, job.data());
  RETURN_IF_ERROR(WithContext("the training data", all.status()));
  if (source.test != nullptr) {
    const Examples test = RowExamples(source.test, data.schema, job.data());
    RETURN_IF_ERROR(WithContext(job.data().test(), test.status()));
    data.train = *all;
    data.test = *test;
    return absl::OkStatus();
  }
  const int64_t size = (*all)->size();
  if (size < 2)
    return Invalid(job.data().train(), " has one example, so none can be held out; set data.test");
  const int64_t held = HeldOut(job, size);
  if (job.data().has_holdout_last() ? job.data().holdout_last()
                                    : source.train->format == DataConfig::CRITEO) {
    data.train = Part(*all, 0, size - held, std::nullopt);
    data.test = Part(*all, size - held, held, std::nullopt);
    return absl::OkStatus();
  }
  data.test = Part(*all, 0, held, SeedFor(job, Draw::kHoldOut));
  data.train = Part(*all, held, size - held, SeedFor(job, Draw::kHoldOut));
  return absl::OkStatus();
}

// Only the training data is dealt: each worker tests on all of its own test data.
ScanOptions ForTraining(const Job& job, int rank, ScanOptions reading) {
  const DataConfig& data = job.data();
  if (data.partitioned() && data.deal_row_groups() && !absl::StrContains(data.train(), "{rank}")) {
    reading.part = rank % job.workers();
    reading.parts = job.workers();
  }
  return reading;
}

absl::Status AddTestLabels(const Job& job, const Schema& test, Schema& schema) {
  // One part of partitioned data may hold any few of the test data's classes.
  const bool few_of_many =
      job.data().partitioned() && absl::c_all_of(schema.label().values(), [&](const auto& value) {
        return absl::c_any_of(test.label().values(), [&](const auto& tested) {
          return CategoryKey(schema.label(), tested) == CategoryKey(schema.label(), value);
        });
      });
  if (!few_of_many) RETURN_IF_ERROR(CheckLabels(test, schema));
  const int classes = schema.label().values_size();
  RETURN_IF_ERROR(MergeLabels(test, schema));
  const int more = schema.label().values_size() - classes;
  if (more > 0 && !few_of_many) {
    spdlog::warn("{} of the test data's classes are not in the training data", more);
  } else if (more > 0 && !job.sync().has_bsp()) {
    spdlog::warn(
        "this worker's part lacks {} of the {} classes, and local steps on such parts learn "
        "poorly; shuffle the examples between the parts, or set sync {{ bsp {{}} }}",
        more, classes + more);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Source> ReadSource(const Job& job, const SourceOptions& options) {
  Source source;
  ASSIGN_OR_RETURN(
      JobModelFiles model_files,
      JobModelFiles::Open(job, FolderOptions(options.root, options.roots, options.cancelled)));
  source.init = model_files.weights;
  const Schema* known = nullptr;
  if (source.init != nullptr && source.init->card.has_value() && job.init_skip().empty() &&
      (!job.model().has_llama() ||
       (model_files.encoder == nullptr && ReadsWithoutTokenizer(source.init.get())))) {
    known = &source.init->card->schema();
  }
  ScanOptions reading{job.data(), WantedBy(job.model()), known};
  reading.cancelled = options.cancelled;
  reading.reading_rules = options.reading_rules;
  reading.encoder = model_files.encoder.get();
  reading.context = ContextOf(job.model());
  if (job.data().dataset().empty()) reading.roots = options.roots;
  DataConfig& files = reading.config;
  if (known != nullptr) files.mutable_missing()->MergeFrom(source.init->card->missing());
  if (!files.dataset().empty()) {
    ASSIGN_OR_RETURN(const DataConfig found, FindFashionMnist(options.root));
    files.MergeFrom(found);
  }
  const auto locate = [&](const std::string& path) {
    return path.empty()
               ? Path()
               : options.root / absl::StrReplaceAll(path, {{"{rank}", absl::StrCat(options.rank)}});
  };

  ASSIGN_OR_RETURN(source.train, ScanFiles(locate(files.train()), locate(files.train_labels()),
                                           ForTraining(job, options.rank, reading)));
  if (source.train->schema.has_dealt_digest() && MaxWorkers(job) > job.workers()) {
    return Invalid("the row groups of ", files.train(), " are dealt among the job's ",
                   job.workers(),
                   " workers, which leaves none for a further one; remove max_workers");
  }
  ASSIGN_OR_RETURN(source.digest, Digest(*source.train));
  // The same rows under another first index would be other features.
  source.digest += source.train->schema.index_base();
  source.schema = known != nullptr ? *known : source.train->schema;
  source.schema.clear_dealt_digest();
  if (source.train->schema.has_dealt_digest())
    source.schema.set_dealt_digest(source.train->schema.dealt_digest());
  RETURN_IF_ERROR(WithContext(files.train(), Normalize(source.schema)));
  if (!files.test().empty()) {
    const DataConfig::Format format = source.train->format;
    // The labels that go with the test file's name may be of another kind than the named ones.
    if ((format == DataConfig::IDX || format == DataConfig::NPY) && !files.train_labels().empty() &&
        files.test_labels().empty()) {
      return Invalid("data.train_labels is set, so name the labels of ", files.test(),
                     " too, with --set data.test_labels=FILE");
    }
    reading.known = &source.schema;
    ASSIGN_OR_RETURN(source.test,
                     ScanFiles(locate(files.test()), locate(files.test_labels()), reading));
    ASSIGN_OR_RETURN(const uint64_t digest, Digest(*source.test));
    source.digest = ops::SubSeed(source.digest, digest);
    if (known == nullptr) {
      RETURN_IF_ERROR(
          WithContext(files.test(), AddTestLabels(job, source.test->schema, source.schema)));
    }
  }
  if (source.test != nullptr && source.test->schema.tokens() != source.schema.tokens())
    return Invalid(files.test(), " and ", files.train(), " must both be text, or both token ids");
  if (model_files.pretrained.has_value()) {
    RETURN_IF_ERROR(model_files.CheckTokens(source.schema));
    RETURN_IF_ERROR(model_files.FetchWeights());
    source.init = model_files.weights;
    *source.model.emplace().mutable_llama() = model_files.pretrained->llama;
    source.schema.set_config_digest(model_files.pretrained->config_digest());
    source.schema.clear_init_on_hub();
    if (const std::optional<std::string> name = model_files.pretrained->folder.NameOnHub())
      source.schema.set_init_on_hub(*name);
  }
  if (source.init != nullptr)
    RETURN_IF_ERROR(CheckModelFile(*source.init, job, source.schema, options.roots));
  if (const int rows = VocabularyOf(source.model.value_or(job.model()));
      rows > 0 && source.schema.tokens() == Schema::IDS) {
    source.schema.set_vocabulary(rows);
  }
  for (const auto& scan : {source.train, source.test}) {
    if (scan == nullptr) continue;
    for (const std::string& note : scan->notes) spdlog::info("{}", note);
  }
  return source;
}

absl::StatusOr<JobData> BindSource(const Job& job, const Source& source, const Schema& schema) {
  if (source.schema.config_digest() != schema.config_digest())
    return Invalid(job.init(), " has another config.json on this worker than the job has");
  JobData data{.schema = schema, .init = source.init, .model = source.model};
  ASSIGN_OR_RETURN(data.shape, ShapeOf(schema, ContextOf(job.model())));
  if (data.shape.classes == 1) {
    return Invalid(job.data().train(), " has nothing to learn: ",
                   schema.kind() == Schema::TOKENS
                       ? "it is one token over and over"
                       : "every label is " + Quoted(schema.label().values(0)));
  }
  RETURN_IF_ERROR(Objective(schema).Check(job.stop()));
  RETURN_IF_ERROR(schema.kind() != Schema::TOKENS        ? BindRows(job, source, data)
                  : schema.tokens() == Schema::TOKENIZER ? BindDocuments(job, source, data)
                                                         : BindTokens(job, source, data));
  return data;
}

absl::StatusOr<JobData> LoadData(const Job& job, const Path& root, const Schema* reading_rules) {
  ASSIGN_OR_RETURN(const Source source,
                   ReadSource(job, {.root = root, .reading_rules = reading_rules}));
  Schema schema = source.schema;
  for (int rank = 1; job.data().partitioned() && rank < job.workers(); ++rank) {
    ASSIGN_OR_RETURN(const Source part,
                     ReadSource(job, {.root = root, .rank = rank, .reading_rules = reading_rules}));
    RETURN_IF_ERROR(WithContext(absl::StrCat("part ", rank, " of the data does not go with part 0"),
                                Merge(part.schema, schema)));
  }
  return BindSource(job, source, schema);
}

}  // namespace tandem
