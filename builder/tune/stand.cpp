#include "builder/tune/stand.hpp"

#include <algorithm>

#include "builder/runtime/device_scope.hpp"
#include "support/error.hpp"
#include "support/waiting.hpp"

namespace opforge::internal {
namespace {

using tune::Task;

constexpr std::size_t most_samples = 4096;
constexpr std::string_view action = "tune a kernel";

/// Reading this much also takes longer than the host needs to queue the launch that follows, so
/// the host's speed is in no measurement.
std::size_t evicting_bytes_of(int device) {
  constexpr std::size_t least = std::size_t{32} << 20;
  return std::max(3 * l2_bytes_of(device), least);
}

}  // namespace

std::pair<std::shared_ptr<const OpSource>, Variant> Stand::source() {
  const IncludeSearch search{
      .tree = SourceTree(trial_files()), .home = "builder/tune/kernels", .include_folders = {"."}};
  return {std::make_shared<const OpSource>(SourceKind::trial, "trial.cuh", search, Strings{}),
          {.name = "trial", .entry = "opforge::tune::trial"}};
}

Stand::Stand(Artifact trial_kernel, int device, Stream stream)
    : kernel_(std::move(trial_kernel), "the tuner's own kernel", device),
      stream_(stream),
      blocks_(std::max(8 * multiprocessors_of(device), 1)),
      evicting_bytes_(evicting_bytes_of(device)),
      evicting_(allocate(evicting_bytes_)),
      answer_(allocate(most_samples * sizeof(double))) {
  fill(evicting_->data(), 0, evicting_bytes_);
}

void Stand::DestroyEvent::operator()(CUevent event) const {
  driver().destroy_event(event);
}

std::unique_ptr<DeviceMemory> Stand::allocate(std::size_t bytes) const {
  try {
    return std::make_unique<DeviceMemory>(bytes, kernel_.device());
  } catch (const Error& error) {
    throw NoRoom{error.what()};
  }
}

void Stand::copy(const void* destination, const void* source, std::size_t bytes) const {
  driver().check(
      driver().queue_any_copy(address_of(destination), address_of(source), bytes, stream_), action);
}

void Stand::fill(const void* destination, unsigned char value, std::size_t bytes) const {
  driver().check(driver().queue_byte_fill(address_of(destination), value, bytes, stream_), action);
}

void Stand::record() {
  if (used_events_ == events_.size()) {
    CUevent event = nullptr;
    driver().check(driver().create_event(&event, CU_EVENT_DEFAULT), action);
    events_.emplace_back(event);
  }

  driver().check(driver().record_event(events_[used_events_++].get(), stream_), action);
}

void Stand::finish(Stream stream, std::string_view what) {
  CUresult result = CUDA_SUCCESS;
  for (Wait wait; (result = driver().query_stream(stream)) == CUDA_ERROR_NOT_READY;) {
    wait.sleep(std::chrono::microseconds(20));
  }
  if (result != CUDA_SUCCESS) {
    fail(ErrorCode::driver, "{} failed on the GPU, which is of no more use to this process: {}",
         what, driver().describe(result));
  }
}

void Stand::run(const Task& task) const {
  kernel_.launch({.grid = blocks_, .block = tune::block_threads, .stream = stream_}, task);
}

void Stand::read_answer(void* destination, std::size_t bytes) {
  copy(destination, answer_->data(), bytes);
  finish(stream_, "comparing the results");
}

tune::Verdict Stand::compare(Task task) {
  tune::Verdict verdict{};
  task.kind = Task::Kind::compare;
  task.verdict = reinterpret_cast<tune::Verdict*>(answer_->data());
  fill(task.verdict, 0, sizeof verdict);
  run(task);
  read_answer(&verdict, sizeof verdict);
  return verdict;
}

std::vector<double> Stand::sample(const void* data, std::size_t count,
                                  const tune::Encoding& encoding) {
  std::vector<double> numbers(std::min(count, most_samples));
  if (!numbers.empty()) {
    run({.kind = Task::Kind::sample,
         .encoding = encoding,
         .data = data,
         .count = numbers.size(),
         .stride = count / numbers.size(),
         .numbers = reinterpret_cast<double*>(answer_->data())});
    read_answer(numbers.data(), numbers.size() * sizeof(double));
  }
  return numbers;
}

// The cache is emptied by reading. Lines that were written would still be on their way to memory
// while the candidate runs.
void Stand::measure(const std::function<void()>& launch) {
  run({.kind = Task::Kind::read,
       .data = evicting_->data(),
       .count = evicting_bytes_ / 16,
       .verdict = reinterpret_cast<tune::Verdict*>(answer_->data())});
  record();
  launch();
  record();
}

std::vector<double> Stand::measurements(std::string_view what) {
  finish(stream_, what);
  std::vector<double> times;
  for (std::size_t start = 0; start + 1 < used_events_; start += 2) {
    float milliseconds = 0;
    driver().check(
        driver().time_between(&milliseconds, events_[start].get(), events_[start + 1].get()),
        action);
    times.push_back(1e3 * milliseconds);
  }
  used_events_ = 0;
  return times;
}

}  // namespace opforge::internal
