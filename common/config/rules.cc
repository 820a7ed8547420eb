#include "common/config/rules.h"

#include <algorithm>
#include <bit>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/config/address.h"
#include "common/config/language_model.h"
#include "common/placement/plan.h"

namespace tandem {
namespace {

using Finding = std::optional<Problem>;

Finding First(std::initializer_list<Finding> findings) {
  for (const Finding& finding : findings) {
    if (finding.has_value()) return finding;
  }
  return std::nullopt;
}

Finding If(bool wrong, std::string field, std::string message) {
  if (!wrong) return std::nullopt;
  return Problem{std::move(field), std::move(message)};
}

Finding CheckAddress(const char* field, const std::string& text, bool for_listening = false) {
  const absl::Status status = Address::Parse(text, for_listening).status();
  return If(!status.ok(), field, std::string(status.message()));
}

Finding CheckCoordinators(const std::string& list) {
  const absl::Status status = CheckAddresses(list);
  return If(!status.ok(), "coordinator", std::string(status.message()));
}

template <typename Config>
Finding CheckExposure(const Config& config, const char* field, const std::string& text) {
  const absl::StatusOr<Address> address = Address::Parse(text, /*for_listening=*/true);
  return If(
      address.ok() && !address->IsLoopback() && config.credentials().empty() && !config.insecure(),
      field,
      "is beyond loopback, and there is no TLS; set `credentials` (see `tandem init`), or on "
      "a network that you trust, `insecure: true`");
}

bool NamesBucket(const std::string& url) { return url.starts_with("s3://") && url.size() > 5; }

Finding CheckModel(const ModelConfig& model) {
  return First({
      If(model.kind_case() == ModelConfig::KIND_NOT_SET, "model",
         "is required, as in model { mlp { hidden: [256] } }"),
      If(model.mlp().hidden_size() > 1000, "model.mlp.hidden", "may list at most 1000 layers"),
      If(model.deepfm().hidden_size() > 1000, "model.deepfm.hidden",
         "may list at most 1000 layers"),
      If(model.gpt().width() % model.gpt().heads() != 0, "model.gpt.heads",
         absl::StrCat("is ", model.gpt().heads(), ", which does not divide the width, ",
                      model.gpt().width())),
  });
}

Finding CheckLlama(const Job& job) {
  const ModelConfig::Llama llama = WithAllSizes(job.model().llama(), 1);
  const auto& targets = llama.lora().targets();
  const auto stray = std::ranges::find_if(
      targets, [](const std::string& name) { return std::ranges::count(kLoraTargets, name) == 0; });
  if (stray != targets.end()) {
    return Problem{"model.llama.lora.targets",
                   absl::StrCat("may name only ", absl::StrJoin(kLoraTargets, ", "))};
  }
  const bool own_sizes = job.init().empty();
  return First({
      If(!job.model().has_llama() && job.has_recompute(), "recompute", "is only for model.llama"),
      If(!job.model().has_llama() && job.data().has_tokenizer(), "data.tokenizer",
         "is only for model.llama"),
      If(llama.has_lora() && own_sizes, "model.llama.lora", "needs init, the model to adapt"),
      If(llama.has_lora() && !job.init_skip().empty(), "init_skip",
         "cannot leave out weights that model.llama.lora freezes"),
      If(own_sizes && llama.heads() % llama.kv_heads() != 0, "model.llama.kv_heads",
         absl::StrCat("is ", llama.kv_heads(), ", which does not divide heads, ", llama.heads())),
      If(own_sizes && (llama.head_size() % 2 != 0 || llama.head_size() == 0),
         "model.llama.head_size",
         absl::StrCat("is ", llama.head_size(),
                      ", and rotary positions need an even size above 0")),
      If(llama.qkv_bias() && llama.qk_norm(), "model.llama.qk_norm",
         "does not go with qkv_bias: no architecture of transformers has just those two"),
      If(llama.rope_scaling().high_frequency_factor() <=
             llama.rope_scaling().low_frequency_factor(),
         "model.llama.rope_scaling.high_frequency_factor", "must be above low_frequency_factor"),
  });
}

// A folder or a glob may turn out not to be Parquet, which the workers then say.
bool MayDealRowGroups(const DataConfig& data) {
  const std::string name = absl::AsciiStrToLower(data.train().substr(data.train().rfind('/') + 1));
  return data.deal_row_groups() && (!absl::StrContains(name, '.') ||
                                    absl::StrContains(name, ".parq") || name.ends_with(".pq"));
}

Finding CheckData(const DataConfig& data) {
  const bool named = !data.dataset().empty();
  return First({
      If(!named && data.train().empty(), "data",
         "needs dataset: \"fashion-mnist\" or train: \"PATH\""),
      If(named && data.dataset() != "fashion-mnist", "data.dataset",
         absl::StrCat("is \"", data.dataset(), "\"; the one known is \"fashion-mnist\"")),
      If(named && (data.has_test() || data.has_train_labels() || data.has_test_labels()), "data",
         "names both a dataset and files; give one or the other"),
      If(data.has_test_labels() && !data.has_test(), "data.test_labels", "needs data.test"),
      If(named && data.partitioned(), "data.partitioned", "is for files, and not for a dataset"),
      If(!data.partitioned() && absl::StrContains(data.train(), "{rank}"), "data.train",
         "has {rank}, which needs data.partitioned: true"),
      If(data.partitioned() && !absl::StrContains(data.train(), "{rank}") &&
             absl::StrContains(data.train(), "://") && !MayDealRowGroups(data),
         "data.train", "needs {rank} in its path, or every worker would get the same part"),
      If(data.has_delimiter() && (data.delimiter().size() != 1 || data.delimiter() == "\""),
         "data.delimiter",
         "must be one ASCII character other than a quote, as in \";\" or \"\\t\""),
      If(data.has_decimal() && data.decimal() != "." && data.decimal() != ",", "data.decimal",
         "must be \".\" or \",\""),
  });
}

// Guests keep their data, their optimizer and the length of the job to themselves.
Finding CheckGuests(const Job& job) {
  return First({
      If(job.has_data() || job.has_init() || job.has_stop() || job.eval().every_steps() != 0 ||
             job.eval().keep_best(),
         "model.guest",
         "is set by the Python package and the C API, and takes no data, init, stop or eval"),
      If(WorkersOwn(job), "plan", "must be servers or libra for a model of your own"),
      If(job.has_precision(), "precision",
         "is for the built-in models; your own program chooses its own"),
  });
}

Finding CheckOverlap(const std::string& field, const SyncConfig::Overlap& overlap) {
  const auto above_max = [&](bool given, int value, const char* name) {
    return If(given && overlap.has_max_steps() && value > overlap.max_steps(), field + name,
              absl::StrCat("is ", value, ", above max_steps, which is ", overlap.max_steps()));
  };
  return First({above_max(overlap.has_min_steps(), overlap.min_steps(), ".min_steps"),
                above_max(overlap.has_merge_after(), overlap.merge_after(), ".merge_after")});
}

Finding CheckCodec(const Job& job, const std::string& field, const CodecConfig& codec) {
  const int bits = codec.top_k().bits();
  return First({
      If((bits < 1 || bits > 8) && bits != 32, field + ".top_k.bits",
         absl::StrCat("must be 1 to 8, or 32, not ", bits)),
      If(!std::has_single_bit(static_cast<unsigned>(codec.signs().stride())),
         field + ".signs.stride",
         absl::StrCat("must be a power of two, not ", codec.signs().stride())),
      If(codec.has_signs() && job.sync().has_bsp(), field + ".signs",
         "is not for bsp, whose optimizer needs all of each gradient; qsgd { bits: 1 } sends every "
         "sign"),
      If(codec.top_k().has_bits() && codec.top_k().has_casq(), field + ".top_k.bits",
         "goes inside casq, where that is given"),
      If(codec.top_k().casq().ids() != CodecConfig::Casq::PACKED, field + ".top_k.casq.ids",
         "must be PACKED under top_k"),
  });
}

// Raw is always among them.
bool IsOneOf(const CodecConfig& codec, std::initializer_list<CodecConfig::KindCase> kinds) {
  return codec.kind_case() == CodecConfig::KIND_NOT_SET || codec.has_raw() ||
         std::ranges::count(kinds, codec.kind_case()) > 0;
}

Finding CheckCube(const Job& job) {
  const int levels = job.plan().bcube().levels();
  if (!job.plan().has_bcube()) return std::nullopt;
  if (CubeSide(job.workers(), levels) > 0) {
    return If(
        MaxWorkers(job) > job.workers(), "max_workers",
        "cannot be above workers in a BCube, which has no room for more; use plan { direct {} }");
  }
  std::vector<int> counts;
  for (int count = 2; count <= 1024 && (counts.empty() || counts.back() < job.workers()); ++count) {
    if (CubeSide(count, levels) > 0) counts.push_back(count);
  }
  if (counts.size() > 2) counts.erase(counts.begin(), counts.end() - 2);
  std::string other;
  for (int k = 2; k <= 10; ++k) {
    if (CubeSide(job.workers(), k) > 0) absl::StrAppend(&other, "levels: ", k, ", or ");
  }
  return Problem{"workers", absl::StrCat("is ", job.workers(), ", which fits no BCube of ", levels,
                                         " level(s); use ", absl::StrJoin(counts, " or "),
                                         " workers, or ", other, "plan { ring {} }")};
}

// For a job whose hops encode their sums anew.
Finding CheckHopCodec(const Job& job, bool error_feedback) {
  const bool sparse =
      job.push().has_top_k() || job.push().has_casq() || job.push().has_signs() ||
      (job.push().kind_case() == CodecConfig::KIND_NOT_SET && !job.sync().has_bsp());
  return If(
      sparse && !error_feedback, "push",
      "is top_k, signs or casq (as is the default but for BSP), which lose too much with no error "
      "feedback; use raw, half, qsgd, int8, int4 or zfp, or set plan.error_feedback: true");
}

Finding CheckSharded(const Job& job) {
  if (!job.plan().sharded()) return std::nullopt;
  using C = CodecConfig;

  return First({
      If(!WorkersOwn(job), "plan.sharded",
         "needs ring, direct or bcube, as in plan { ring {} sharded: true }"),
      If(!job.sync().has_bsp(), "plan.sharded",
         "needs sync { bsp {} }: under any other policy each worker has a whole model of its own"),
      If(!IsOneOf(job.pull(), {C::kHalf, C::kInt8, C::kInt4, C::kZfp}), "pull",
         "carries the weights of a sharded job, so it must be raw, half, int8, int4 or zfp"),
      If(MaxWorkers(job) > job.workers(), "max_workers",
         "cannot be above workers in a sharded job; resume it with more workers"),
      If(job.eval().keep_best(), "eval.keep_best", "is not for a sharded job; use stop.target"),
      CheckHopCodec(job, PiecesHaveErrorFeedback(job)),
  });
}

Finding CheckPlan(const Job& job) {
  return First({
      CheckCube(job),
      CheckSharded(job),
      CheckHopCodec(
          job, job.plan().error_feedback() || !(job.plan().has_ring() || job.plan().has_bcube())),
      If(!WorkersOwn(job) && job.plan().has_error_feedback(), "plan.error_feedback",
         "is for ring, direct and bcube"),
  });
}

Finding CheckRanking(const Job& job) {
  const DataConfig& data = job.data();
  if (!job.model().has_ranking()) {
    const auto only = [](bool given, const char* field) {
      return If(given, field, "is only for model.ranking");
    };
    return First({only(data.has_user(), "data.user"), only(data.has_item(), "data.item"),
                  only(data.has_time(), "data.time"), only(data.has_split(), "data.split"),
                  only(data.has_holdout_items(), "data.holdout_items"),
                  only(job.eval().has_top(), "eval.top"),
                  only(job.eval().has_users(), "eval.users")});
  }
  constexpr int64_t kMostCandidates = 1 << 22;
  return First({
      If(data.has_label(), "data.label",
         "is not for model.ranking, which takes every row for a click; remove the rows that are "
         "none, or predict the label with deepfm or matrix_factorization"),
      If(!data.categorical().empty() || !data.numeric().empty() || !data.ignore().empty(), "data",
         "chooses the columns of model.ranking with user, item and time, and not with categorical, "
         "numeric or ignore"),
      If(data.partitioned(), "data.partitioned",
         "is not for model.ranking, whose workers each need all of a user's clicks"),
      If(data.has_holdout_items() && (data.has_holdout() || data.split() != DataConfig::PER_USER),
         "data.holdout_items", "is for split: PER_USER, in place of holdout"),
      If(int64_t{job.batch_size()} * (1 + job.model().ranking().negatives()) > kMostCandidates,
         "model.ranking.negatives",
         absl::StrCat("gives a batch over ", kMostCandidates, " items; lower it, or batch_size")),
  });
}

Finding CheckTable(const Job& job) {
  const TableConfig& table = job.table();
  if (!HasTable(job.model())) {
    return If(
        job.has_table(), "table",
        "is for sparse_linear, factorization_machine, deepfm, matrix_factorization and ranking");
  }
  return First({
      If(WorkersOwn(job), "plan",
         "must be servers or libra for a model with a table, which lives on the shards"),
      If(job.accumulation() > 1, "accumulation", "must be 1 for a model with a table"),
      If(!job.init().empty(), "init", "cannot fill a table; resume the job that trained it"),
      If(job.eval().keep_best(), "eval.keep_best",
         "would need a second copy of the table; use stop.target"),
      If(!IsOneOf(table.push(), {CodecConfig::kHalf, CodecConfig::kQsgd}), "table.push",
         "must be raw, half or qsgd"),
      If(!IsOneOf(table.pull(), {CodecConfig::kHalf}), "table.pull", "must be raw or half"),
  });
}

}  // namespace

std::optional<Problem> Check(const Job& job) {
  // The rules below count on the ranges.
  if (Finding out_of_range = CheckFields(job)) return out_of_range;
  const StopConfig& stop = job.stop();
  const std::string& store = job.checkpoint().store();
  return First({
      CheckModel(job.model()),
      CheckLlama(job),
      job.model().has_guest() ? CheckGuests(job) : CheckData(job.data()),
      CheckTable(job),
      CheckRanking(job),
      CheckPlan(job),
      If(job.batch_size() % job.accumulation() != 0, "accumulation",
         absl::StrCat("is ", job.accumulation(), ", which does not divide batch_size, ",
                      job.batch_size())),
      If(job.init().empty() && !job.init_skip().empty(), "init_skip", "needs init"),
      If(job.min_workers() > job.workers(), "min_workers",
         absl::StrCat("is ", job.min_workers(), ", above workers, which is ", job.workers())),
      If(job.has_max_workers() && job.max_workers() < job.workers(), "max_workers",
         absl::StrCat("is ", job.max_workers(), ", below workers, which is ", job.workers())),
      If(!store.empty() && !store.starts_with("/") && !NamesBucket(store), "checkpoint.store",
         "must be an absolute folder on the coordinator, or s3://BUCKET/PREFIX"),
      CheckOverlap("sync.losp", job.sync().losp()),
      CheckOverlap("sync.osp", job.sync().osp()),
      If(job.sync().osp().has_compensation(), "sync.osp.compensation",
         "belongs to losp; osp is losp with none"),
      If(job.sync().has_bsp() && job.sync().has_outer(), "sync.outer",
         "is not for bsp, whose workers run the optimizer on the mean"),
      CheckCodec(job, "push", job.push()),
      CheckCodec(job, "pull", job.pull()),
      If(job.optimizer().has_cosine() && !stop.has_steps() && !stop.has_epochs() &&
             (stop.has_seconds() || stop.has_target()),
         "optimizer.cosine", "needs stop.steps or stop.epochs, to know where it ends"),
      If(stop.has_target() && job.eval().every_steps() == 0, "stop.target",
         "is checked at evaluations, so eval.every_steps cannot be 0"),
  });
}

std::optional<Problem> Check(const ServerConfig& config) {
  const bool leads = HasRole(config, ServerConfig::COORDINATOR);
  const bool relays = HasRole(config, ServerConfig::RELAY);
  const absl::StatusOr<Address> listen = Address::Parse(config.listen(), /*for_listening=*/true);
  Finding advertised;
  for (const std::string& address : config.advertise()) {
    advertised = First({advertised, CheckAddress("advertise", address)});
  }
  return First({
      CheckFields(config),
      CheckAddress("listen", config.listen(), /*for_listening=*/true),
      advertised,
      If(listen.ok() && listen->IsWildcard() && config.advertise().empty() &&
             (HasRole(config, ServerConfig::SHARD) || relays),
         "listen", "is a wildcard, so `advertise` must say where workers reach this server"),
      CheckExposure(config, "listen", config.listen()),
      config.http().empty() ? std::nullopt
                            : CheckAddress("http", config.http(), /*for_listening=*/true),
      CheckExposure(config, "http", config.http()),
      If(relays && config.site().empty(), "roles",
         "has RELAY, so `site` must name the site of its workers"),
      If(!relays && config.has_site(), "site", "is for a server that has RELAY among its roles"),
      If(leads && config.has_coordinator(), "coordinator",
         "is for a server that does not have the COORDINATOR role itself"),
      If(!leads && !config.has_coordinator(), "roles",
         "lacks COORDINATOR, so `coordinator` must give the address of the server that has it"),
      config.has_coordinator() ? CheckCoordinators(config.coordinator()) : std::nullopt,
      If(leads && config.state_dir().empty(), "state_dir", "may not be empty"),
      If(config.has_store() && !NamesBucket(config.store()), "store",
         "must be s3://BUCKET/PREFIX; a folder, shared or not, goes in state_dir"),
  });
}

std::optional<Problem> Check(const WorkerConfig& config) {
  const absl::StatusOr<Address> listen = Address::Parse(config.listen(), /*for_listening=*/true);
  Finding addresses;
  Finding exposed;
  for (const std::string& address : config.advertise())
    addresses = First({addresses, CheckAddress("advertise", address)});
  for (const std::string& address : config.links()) {
    const absl::StatusOr<Address> link = Address::Parse(address, /*for_listening=*/true);
    exposed = First({exposed, CheckExposure(config, "links", address)});
    addresses = First({addresses, CheckAddress("links", address, /*for_listening=*/true),
                       If(link.ok() && link->IsWildcard(), "links",
                          "must hold each link's own address, and no wildcard")});
  }
  return First({
      CheckFields(config),
      CheckCoordinators(config.coordinator()),
      config.has_listen() ? CheckAddress("listen", config.listen(), /*for_listening=*/true)
                          : std::nullopt,
      addresses,
      If(!config.has_listen() && !config.advertise().empty(), "advertise", "needs `listen`"),
      If(!config.has_listen() && !config.links().empty(), "links",
         "needs `listen`, where the job goes on if the cube loses a member"),
      If(listen.ok() && listen->IsWildcard() && config.advertise().empty(), "listen",
         "is a wildcard, so `advertise` must say where other workers reach this one"),
      If(config.links_size() > 10, "links", "may list at most 10 levels"),
      If(!config.switches().empty() && config.switches_size() != config.links_size(), "switches",
         "must have one name for each of `links`"),
      CheckExposure(config, "listen", config.listen()),
      exposed,
  });
}

std::optional<Problem> Check(const GuestConfig& config) {
  return First({Check(config.job()), CheckFields(config), CheckCoordinators(config.coordinator()),
                If(config.job().name().empty(), "job.name", "may not be empty"),
                If(config.device() == WorkerConfig::AUTO, "device", "must be CPU or CUDA")});
}

bool HasRole(const ServerConfig& config, ServerConfig::Role role) {
  if (config.roles().empty())
    return role == ServerConfig::SHARD ||
           (role == ServerConfig::COORDINATOR && !config.has_coordinator());
  return std::ranges::find(config.roles(), role) != config.roles().end();
}

}  // namespace tandem
