#include "builder/tune/search.hpp"

#include <algorithm>
#include <ctime>
#include <deque>
#include <numeric>
#include <random>

#include "builder/tune/candidate_compiler.hpp"
#include "builder/tune/outputs.hpp"
#include "support/error.hpp"
#include "support/log.hpp"
#include "support/stopwatch.hpp"

namespace opforge::internal {
namespace {

using Outcome = TriedCandidate::Outcome;

/// The shares of the budget after which no candidate is compiled, and none is tried.
constexpr double compiling_share = 0.8;
constexpr double trying_share = 0.9;

/// After its first samples, a candidate gets more only while it is near the best.
struct Round {
  double margin;
  std::size_t most_candidates;
  int samples;
};
constexpr std::array<Round, 3> rounds = {{{1.25, 24, 6}, {1.08, 8, 24}, {1.02, 4, 64}}};

/// What disturbs a launch only slows it, so of few samples the least is best. Of more, the mean of
/// the middle half resolves finer than the GPU's clock.
double estimate_of(std::vector<double> times) {
  std::ranges::sort(times);
  const auto quarter = std::ssize(times) / 4;
  return quarter == 0 ? times.front()
                      : std::accumulate(times.begin() + quarter, times.end() - quarter, 0.0) /
                            static_cast<double>(std::ssize(times) - 2 * quarter);
}

/// Of a compiler's log, the first error. Its file loses its folder, since a bundle holds no path.
std::string reason_in(const Error& error) {
  constexpr std::size_t longest = 400;
  const Strings lines = split(error.what(), "\n");
  const auto line = std::ranges::find_if(
      lines, [](const std::string& each) { return each.find("error") != std::string::npos; });
  const std::string text = line != lines.end() ? *line : join(lines, " ");
  return text.substr(text.starts_with('/') ? text.rfind('/', text.find("): ")) + 1 : 0, longest);
}

class Search {
 public:
  explicit Search(const SearchTask& task)
      : task_(task),
        space_(task.space),
        budget_(space_.plan().budget_seconds),
        gpu_(describe_gpu(task.device)),
        compiler_(task.module.resolver(), gpu_),
        waiting_(task.allowed.begin(), task.allowed.end()) {
    // NOLINTNEXTLINE(bugprone-random-generator-seed): any fixed order will do.
    std::shuffle(waiting_.begin() + 1, waiting_.end(), std::mt19937());
  }

  Tuning run() {
    do {
      try_batch();
    } while (!waiting_.empty() && is_within(compiling_share));
    std::vector<Entry*> finalists = ranked();
    if (finalists.empty()) {
      give_up();
    }
    if (const Entry& first = entries_.front(); first.outcome != Outcome::timed) {
      write_log("warning",
                formatted("the default, {}, does not work: {}. List a working one first: "
                          "it runs wherever nothing can be tuned.",
                          name_of(first), first.reason));
    }
    for (const Round& round : rounds) {
      play(round, finalists);
    }
    return result(*finalists.front());
  }

 private:
  struct Code : CandidateCode {
    std::shared_ptr<LoadedKernel> kernel;
    std::vector<Variables::Region> variables;
  };
  struct Entry : TriedCandidate {
    Code* code = nullptr;
    detail::TuningSubject::Invocation invocation;
    std::vector<double> times;
  };

  [[nodiscard]] bool is_within(double share) const { return watch_.seconds() < share * budget_; }
  [[nodiscard]] std::string name_of(const Entry& entry) const {
    return formatted("{} with {}", space_.plan().kernel, assignments_text(entry.choice));
  }

  void show_progress(std::size_t done) {
    constexpr double pause = 5;
    const std::scoped_lock lock(progress_mutex_);
    if (since_progress_.seconds() > pause) {
      since_progress_ = {};
      write_log(
          "note",
          formatted("tuning {}: at {} of {} candidates, after {:.0f} s of at most {:g}",
                    space_.plan().kernel, done, task_.allowed.size(), watch_.seconds(), budget_));
    }
  }

  /// `fresh` gets it if it is yet to be compiled.
  Code& code_of(std::size_t candidate, std::vector<CandidateCode*>& fresh) {
    const std::string name = space_.kernel_name(candidate);
    const Strings defines = space_.defines(candidate);
    const auto [entry, is_new] = codes_.try_emplace({name, defines});
    if (is_new) {
      std::tie(entry->second.source, entry->second.variant) = task_.module.instance(name, defines);
      fresh.push_back(&entry->second);
    }
    return entry->second;
  }

  /// Where the budget may not cover all, those next to the best so far come first.
  void try_batch() {
    if (const std::vector<Entry*> timed = ranked(); !timed.empty()) {
      std::ranges::stable_partition(waiting_, [&](std::size_t candidate) {
        return space_.are_neighbours(candidate, timed.front()->number);
      });
    }
    CandidateCode own;
    std::vector<CandidateCode*> fresh;
    if (!stand_) {
      std::tie(own.source, own.variant) = Stand::source();
      fresh.push_back(&own);
    }
    std::vector<std::pair<std::size_t, Code*>> batch;
    // Each batch starts its helpers anew, and ends with its slowest compile.
    const std::size_t size = std::max<std::size_t>(6 * compiler_.slots(), 16);
    for (; !waiting_.empty() && batch.size() < size; waiting_.pop_front()) {
      batch.emplace_back(waiting_.front(), &code_of(waiting_.front(), fresh));
    }
    compiler_.compile(fresh, [&](std::size_t index) {
      show_progress(entries_.size() + index);
      return (!stand_ && index < 2) || is_within(compiling_share);
    });
    if (!stand_) {
      if (!own.artifact) {
        throw Error(own.error.value_or(Error(ErrorCode::io, "the tuner's kernel was not built")));
      }
      stand_ = std::make_unique<Stand>(std::move(*own.artifact), task_.device, task_.stream);
      outputs_ = std::make_unique<Outputs>(*stand_, space_.plan());
      Stand::finish(task_.stream, "the work before the tuning");
    }
    for (const auto& [candidate, code] : batch) {
      if ((code->artifact || code->error) && (best_ == 0 || is_within(trying_share))) {
        Entry& entry =
            entries_.emplace_back(TriedCandidate{candidate, space_.choice(candidate)}, code);
        try_out(entry);
        show_progress(entries_.size());
      }
    }
  }

  /// Afterwards it has a kernel or an error.
  void load(Code& code) const {
    try {
      if (code.artifact && !code.kernel && !code.error) {
        auto kernel =
            std::make_shared<LoadedKernel>(*code.artifact, code.variant.name, task_.device);
        code.variables = task_.module.variables().copy_into(*kernel);
        code.kernel = std::move(kernel);
      }
    } catch (const Error& error) {
      code.error = error;
    }
  }

  static void launch(const Entry& entry) {
    entry.code->kernel->launch_erased(entry.invocation.config, entry.invocation.arguments);
  }

  void try_out(Entry& entry) {
    load(*entry.code);
    if (const std::optional<Error>& error = entry.code->error) {
      entry.reason = reason_in(*error);
      return;
    }
    const Artifact& artifact = entry.code->kernel->artifact();
    entry.registers = artifact.registers;
    entry.spill_bytes = artifact.spill_bytes;
    entry.invocation = task_.subject.invocation(entry.number, artifact.parameters);
    entry.invocation.config.stream = task_.stream;
    entry.code->kernel->check_count(entry.invocation.arguments.count);
    outputs_->watch(artifact, entry.invocation);
    outputs_->watch(entry.code->variables);
    struct Refusal {
      std::string reason;
    };
    const auto run = [&] {
      try {
        launch(entry);
      } catch (const Error& error) {
        throw Refusal{reason_in(error)};
      }
      Stand::finish(task_.stream, name_of(entry));
    };
    try {
      entry.reason = outputs_->judge(artifact.parameters, run, task_.subject);
    } catch (const Refusal& refusal) {
      entry.reason = refusal.reason;
      return;
    }
    entry.outcome = entry.reason.empty() ? Outcome::timed : Outcome::wrong;
    if (entry.outcome == Outcome::timed) {
      take_first_samples(entry);
    }
  }

  void take_first_samples(Entry& entry) {
    // No hiccup of the host explains so long a time.
    constexpr double long_microseconds = 20'000;
    measure({&entry}, 1);
    if (best_ == 0 || entry.microseconds < std::max(2 * best_, long_microseconds)) {
      measure({&entry}, 2);
    }
    best_ = best_ == 0 ? entry.microseconds : std::min(best_, entry.microseconds);
  }

  /// They take turns, so that a drift of the GPU's clock favours none.
  void measure(const std::vector<Entry*>& entries, int samples) {
    for (int turn = 0; turn < samples; ++turn) {
      for (const Entry* entry : entries) {
        outputs_->prepare(entry->code->kernel->artifact().parameters);
        stand_->measure([&] { launch(*entry); });
      }
    }
    const std::vector<double> times = stand_->measurements(
        entries.size() == 1 ? name_of(*entries.front()) : space_.plan().kernel);
    for (std::size_t index = 0; index < times.size(); ++index) {
      entries[index % entries.size()]->times.push_back(times[index]);
    }
    for (Entry* entry : entries) {
      entry->microseconds = estimate_of(entry->times);
      entry->samples = static_cast<int>(entry->times.size());
    }
  }

  std::vector<Entry*> ranked() {
    std::vector<Entry*> timed;
    for (Entry& entry : entries_) {
      if (entry.outcome == Outcome::timed) {
        timed.push_back(&entry);
      }
    }
    std::ranges::stable_sort(timed, {}, &Entry::microseconds);
    return timed;
  }

  void play(const Round& round, std::vector<Entry*>& finalists) {
    const double limit = round.margin * finalists.front()->microseconds;
    std::erase_if(finalists, [&](const Entry* entry) { return entry->microseconds > limit; });
    finalists.resize(std::min(finalists.size(), round.most_candidates));
    // Long kernels need few samples, since their times vary little.
    const double microseconds = 1e6 * std::min(0.25, budget_ * (1 - trying_share) / rounds.size());
    const double affordable = microseconds / (limit * static_cast<double>(finalists.size()));
    if (finalists.size() > 1 && affordable >= 1) {
      measure(finalists, static_cast<int>(std::min<double>(round.samples, affordable)));
      std::ranges::stable_sort(finalists, {}, &Entry::microseconds);
    }
  }

  [[noreturn]] void give_up() const {
    const Entry& first = entries_.front();
    const std::optional<Error>& error = first.code->error;
    ErrorCode code = error ? error->code() : ErrorCode::invalid_argument;
    code = first.outcome == Outcome::wrong ? ErrorCode::wrong_result : code;
    fail(code, "none of the {} candidates that were tried works. With {}, the default: {}",
         entries_.size(), assignments_text(first.choice), error ? error->what() : first.reason);
  }

  Tuning result(const Entry& winner) {
    Tuning tuning{.op = task_.module.source().name(),
                  .kernel = space_.plan().kernel,
                  .gpu = gpu_.name,
                  .key = space_.named(task_.key),
                  .time = format_time(std::time(nullptr)),
                  .seconds = watch_.seconds(),
                  .candidates = {entries_.begin(), entries_.end()},
                  .untried = task_.allowed.size() - entries_.size()};
    std::ranges::sort(tuning.candidates, {}, [&](const TriedCandidate& each) {
      return std::tuple(each.number != winner.number, each.outcome, each.microseconds, each.number);
    });
    return tuning;
  }

  const SearchTask& task_;
  const Space& space_;
  const Stopwatch watch_;
  double budget_;
  Gpu gpu_;
  CandidateCompiler compiler_;
  std::deque<std::size_t> waiting_;
  std::map<std::pair<std::string, Strings>, Code> codes_;
  std::deque<Entry> entries_;
  /// The least time so far, or 0.
  double best_ = 0;
  std::unique_ptr<Stand> stand_;
  std::unique_ptr<Outputs> outputs_;
  std::mutex progress_mutex_;
  Stopwatch since_progress_;
};

}  // namespace

Tuning search(const SearchTask& task) {
  const DeviceScope scope(task.device);
  const OutsideCapture outside;
  return Search(task).run();
}

}  // namespace opforge::internal
