#include "server/coordinator/cluster/wiring.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "common/placement/plan.h"
#include "common/placement/topology.h"

namespace tandem {
namespace {

using absl::StrCat;

class Wiring {
 public:
  Wiring(const Entries& workers, int levels)
      : workers_(workers),
        count_(static_cast<int>(workers.size())),
        levels_(levels),
        side_(CubeSide(count_, levels)),
        names_(count_) {
    for (int i = 0; i < count_; ++i) {
      for (int level = 0; level < levels; ++level) {
        names_[i].push_back(workers[i]->member.switches(level));
        switches_[{level, SwitchOf(i, level)}].push_back(i);
      }
    }
  }

  absl::StatusOr<Entries> Place() const {
    RETURN_IF_ERROR(CheckLevels());
    RETURN_IF_ERROR(CheckPairs());
    RETURN_IF_ERROR(CheckSizes());
    std::vector<int> places(count_);
    for (int level = levels_ - 1; level >= 0; --level) {
      ASSIGN_OR_RETURN(const std::vector<int> digits, Digits(level));
      for (int i = 0; i < count_; ++i) places[i] = places[i] * side_ + digits[i];
    }
    Entries placed(count_);
    for (int i = 0; i < count_; ++i) {
      if (std::exchange(placed[places[i]], workers_[i]) != nullptr)
        return Invalid(LinkOf(i, 0), " gives it the place of another worker");
    }
    return placed;
  }

  // The links of which any one, if moved, would mend the cube.
  std::optional<std::string> StrayLinks() const {
    std::vector<std::string> cures;
    std::vector<std::pair<int, std::string>> odd;
    for (const auto& [key, members] : switches_) {
      if (std::ssize(members) != side_) odd.push_back(key);
    }
    if (odd.size() != 2 || odd[0].first != odd[1].first) return std::nullopt;
    for (const auto& [from, to] : {std::pair(odd[0], odd[1]), std::pair(odd[1], odd[0])}) {
      for (const int i : switches_.at(from)) {
        Wiring moved = *this;
        moved.names_[i][to.first] = to.second;
        moved.switches_[to].push_back(i);
        if (std::erase(moved.switches_[from], i); moved.switches_[from].empty())
          moved.switches_.erase(from);
        if (moved.Place().ok())
          cures.push_back(StrCat(LinkOf(i, from.first), " leads to switch ", from.second,
                                 " and belongs on ", to.second));
      }
    }
    return cures.empty() ? std::nullopt : std::optional(absl::StrJoin(cures, ", or else "));
  }

 private:
  const std::string& SwitchOf(int i, int level) const { return names_[i][level]; }
  const std::vector<int>& OnSwitchOf(int i, int level) const {
    return switches_.at({level, SwitchOf(i, level)});
  }
  std::string LinkOf(int i, int level) const {
    const MemberStatus& member = workers_[i]->member;
    return StrCat("the level-", level, " link of worker ", member.name(), " (", member.links(level),
                  ")");
  }

  // Lanes on one switch would share its links. The level with fewer workers there is the wrong one.
  absl::Status CheckLevels() const {
    for (const auto& [key, members] : switches_) {
      for (int level = 0; level < levels_; ++level) {
        const auto other = switches_.find({level, key.second});
        if (level == key.first || other == switches_.end() || other->second.size() < members.size())
          continue;
        return Invalid(LinkOf(members[0], key.first), " leads to switch ", key.second,
                       ", which serves level ", level);
      }
    }
    return absl::OkStatus();
  }

  absl::Status CheckPairs() const {
    for (int i = 0; i < count_; ++i) {
      std::map<int, int> level_shared;
      for (int level = 0; level < levels_; ++level) {
        for (const int j : OnSwitchOf(i, level)) {
          const auto [shared, first] = level_shared.emplace(j, level);
          if (j == i || first) continue;
          // The fuller switch is the one with a stray link.
          const bool later = OnSwitchOf(i, level).size() >= OnSwitchOf(i, shared->second).size();
          const int wrong = later ? level : shared->second;
          return Invalid(LinkOf(i, wrong), " and ", LinkOf(j, wrong), " both lead to switch ",
                         SwitchOf(i, wrong), ", though these workers already meet on level ",
                         later ? shared->second : level, "; move one of the two");
        }
      }
    }
    return absl::OkStatus();
  }

  absl::Status CheckSizes() const {
    const auto odd = std::ranges::min_element(switches_, {}, [this](const auto& entry) {
      return std::pair(std::ssize(entry.second) == side_, entry.second.size());
    });
    const auto& [key, members] = *odd;
    if (std::ssize(members) == side_) return absl::OkStatus();
    return Invalid("switch ", key.second, " needs ", side_, " workers, and has ", members.size(),
                   ": ", absl::StrJoin(members, " and ", [&](std::string* out, int i) {
                     *out += LinkOf(i, key.first);
                   }));
  }

  // Workers have the same digit on a level if the other levels alone join them.
  absl::StatusOr<std::vector<int>> Digits(int level) const {
    std::vector<int> digits(count_, -1);
    const std::vector<int>& starts = OnSwitchOf(0, level);
    for (int digit = 0; digit < side_; ++digit) {
      if (digits[starts[digit]] >= 0)
        return Invalid(LinkOf(starts[digit], level),
                       " leads to workers that it reaches by the other levels too");
      for (std::vector<int> open = {starts[digit]}; !open.empty();) {
        const int i = open.back();
        open.pop_back();
        if (std::exchange(digits[i], digit) >= 0) continue;
        for (int other = 0; other < levels_; ++other) {
          if (other != level)
            open.insert(open.end(), OnSwitchOf(i, other).begin(), OnSwitchOf(i, other).end());
        }
      }
    }
    const auto stray = std::ranges::find(digits, -1);
    if (stray == digits.end()) return digits;
    return Invalid(LinkOf(static_cast<int>(stray - digits.begin()), level),
                   " does not lead to the other workers");
  }

  const Entries& workers_;
  int count_;
  int levels_;
  int side_;
  // By worker and level.
  std::vector<std::vector<std::string>> names_;
  // By level and name.
  std::map<std::pair<int, std::string>, std::vector<int>> switches_;
};

// Fills a cube's places in order, from one worker on. It stops short where none fits.
Entries CubeAt(const MemberRegistry::Entry* corner, const Entries& workers, int count, int levels) {
  Entries cube;
  // By level and number: the names of the switches met so far.
  std::map<std::pair<int, int>, std::string> names;
  std::set<std::string> named;
  const auto key = [&](int level) {
    return std::pair(level, CubeSwitch(count, levels, level, static_cast<int>(cube.size())));
  };

  for (const MemberRegistry::Entry* next = corner; next != nullptr;) {
    for (int level = 0; level < levels; ++level)
      named.insert(names[key(level)] = next->member.switches(level));
    cube.push_back(next);
    if (std::ssize(cube) == count) break;
    std::vector<const std::string*> wanted(levels);
    for (int level = 0; level < levels; ++level)
      wanted[level] = names.contains(key(level)) ? &names[key(level)] : nullptr;
    const auto found = std::ranges::find_if(workers, [&](const MemberRegistry::Entry* worker) {
      for (int level = 0; level < levels; ++level) {
        const std::string& own = worker->member.switches(level);
        if (wanted[level] != nullptr ? own != *wanted[level] : named.contains(own)) return false;
      }
      return std::ranges::count(cube, worker) == 0;
    });
    next = found == workers.end() ? nullptr : *found;
  }
  return cube;
}

}  // namespace

std::string WhatItLacks(const Job& job, const MemberStatus& worker, bool links) {
  if (!WorkersOwn(job) || worker.role() != MemberStatus::WORKER) return "";
  if (worker.addresses().empty())
    return StrCat("worker ", worker.name(), " has no `listen` address");
  const int has = std::min(worker.links_size(), worker.switches_size());
  if (!links || !job.plan().has_bcube() || has >= job.plan().bcube().levels()) return "";
  return StrCat("worker ", worker.name(), " has no address for level ", has, " in its `links`");
}

absl::StatusOr<Entries> FindCube(const Job& job, Entries workers) {
  const int levels = job.plan().bcube().levels();
  const int count = job.workers();
  std::erase_if(workers, [&](const MemberRegistry::Entry* entry) {
    return !WhatItLacks(job, entry->member).empty();
  });
  if (std::ssize(workers) < count) return Invalid("there are too few workers for a BCube");
  std::string cause = StrCat("no ", count, " of the ", workers.size(), " form one");
  if (std::ssize(workers) == count) {
    const Wiring wiring(workers, levels);
    absl::StatusOr<Entries> placed = wiring.Place();
    if (placed.ok()) return placed;
    cause = wiring.StrayLinks().value_or(std::string(placed.status().message()));
  } else {
    for (const MemberRegistry::Entry* corner : workers) {
      Entries part = CubeAt(corner, workers, count, levels);
      if (std::ssize(part) == count && Wiring(part, levels).Place().ok()) return part;
    }
  }
  return Invalid("the workers are not wired as a BCube: ", cause,
                 ". Mend that, or use plan { ring {} }");
}

}  // namespace tandem
