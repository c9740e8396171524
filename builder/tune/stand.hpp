#pragma once

#include <functional>
#include <span>

#include "builder/generate/op_source.hpp"
#include "builder/runtime/device_memory.hpp"
#include "builder/runtime/loaded_kernel.hpp"
#include "builder/tune/kernels/arguments.hpp"

namespace opforge::internal {

/// The files of kernels/. The build generates the definition; see cmake/embed.cmake.
std::span<const EmbeddedFile> trial_files();

/// The GPU has too little free memory for the trials.
struct NoRoom {
  std::string reason;
};

/// Where candidates run: the caller's stream, with the means to time them there. A context of the
/// device must be current.
class Stand {
 public:
  /// Of the kernel that the constructor takes.
  static std::pair<std::shared_ptr<const OpSource>, Variant> source();

  Stand(Artifact trial_kernel, int device, Stream stream);

  [[nodiscard]] Stream stream() const { return stream_; }
  /// Throws NoRoom.
  [[nodiscard]] std::unique_ptr<DeviceMemory> allocate(std::size_t bytes) const;

  void copy(const void* destination, const void* source, std::size_t bytes) const;
  void fill(const void* destination, unsigned char value, std::size_t bytes) const;
  /// Waits for the work on a stream. Ctrl-C ends the wait. A fault throws, with `what` as its
  /// cause.
  static void finish(Stream stream, std::string_view what);

  /// These run the task, and wait for its answer.
  tune::Verdict compare(tune::Task task);
  std::vector<double> sample(const void* data, std::size_t count, const tune::Encoding& encoding);

  /// Queues one measurement of what `launch` queues, with a cold L2 cache.
  void measure(const std::function<void()>& launch);
  /// In microseconds, for each that was queued since the last call.
  std::vector<double> measurements(std::string_view what);

 private:
  struct DestroyEvent {
    void operator()(CUevent event) const;
  };

  void run(const tune::Task& task) const;
  void record();
  void read_answer(void* destination, std::size_t bytes);

  LoadedKernel kernel_;
  Stream stream_;
  int blocks_;
  std::size_t evicting_bytes_;
  std::unique_ptr<DeviceMemory> evicting_;
  std::unique_ptr<DeviceMemory> answer_;
  std::vector<std::unique_ptr<CUevent_st, DestroyEvent>> events_;
  std::size_t used_events_ = 0;
};

}  // namespace opforge::internal
