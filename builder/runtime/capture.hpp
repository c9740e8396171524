#pragma once

#include <atomic>
#include <memory>

#include "builder/probe/driver.hpp"
#include "opforge/launch.hpp"

// Living beside CUDA graphs, which any thread of the process may be capturing at any time.

namespace opforge::internal {

/// While it lives, this thread may allocate, free, load and unload. By default the driver takes any
/// of those for a mistake during a capture, and ends the capture with an error.
class OutsideCapture {
 public:
  OutsideCapture() { driver().exchange_capture_mode(&mode_); }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;
  ~OutsideCapture() { driver().exchange_capture_mode(&mode_); }

 private:
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

/// Copies now, for memory that no queued work writes or is yet to read. It waits for nothing else,
/// since no capture survives a wait for the whole device. A context must be current.
void copy_outside_capture(CUdeviceptr destination, CUdeviceptr source, std::size_t bytes,
                          std::string_view action);

/// The base of what owns device memory or code that a graph may come to point at. It must itself be
/// owned by a shared_ptr.
class GraphResource : public std::enable_shared_from_this<GraphResource> {
 public:
  /// Drops the shares of the graphs that have ended. The thread on which the driver tells of an end
  /// may not call CUDA, so whoever is about to take more of the GPU's memory calls this.
  static void collect();

 protected:
  /// If the stream is being captured, its graph and all that are made from it get a share of this.
  void share_with_graph(Stream stream) {
    if (stream != nullptr) {
      share_if_capturing(stream);
    }
  }

 private:
  void share_if_capturing(Stream stream);

  /// One share serves all the launches of a capture.
  std::atomic<cuuint64_t> last_capture_ = ~cuuint64_t{0};
};

}  // namespace opforge::internal
