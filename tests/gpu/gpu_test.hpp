#pragma once

#include <opforge/opforge.hpp>

#include <functional>
#include <vector>

#include "support/environment.hpp"
#include "tests/support/bare_driver.hpp"
#include "tests/support/testing.hpp"

namespace opforge::internal {

/// Skips where there is no GPU, or fails under OPFORGE_REQUIRE_GPU=1.
class GpuTest : public testing::Test {
 protected:
  void SetUp() override {
    try {
      set_device(0);
    } catch (const Error& error) {
      ASSERT_FALSE(environment_flag("OPFORGE_REQUIRE_GPU", false)) << error.what();
      GTEST_SKIP() << error.what();
    }
  }
};

template <typename T>
DeviceBuffer on_gpu(const std::vector<T>& values) {
  DeviceBuffer buffer(values.size() * sizeof(T));
  buffer.write(values.data(), values.size() * sizeof(T));
  return buffer;
}

template <typename T>
std::vector<T> from_gpu(const DeviceBuffer& buffer, std::size_t count) {
  std::vector<T> values(count);
  buffer.read(values.data(), count * sizeof(T));
  return values;
}

/// What `work` queues on a stream, captured in the strictest mode.
class Graph {
 public:
  explicit Graph(const std::function<void(Stream)>& work) {
    CUDA_CALL(cuStreamBeginCapture, stream_.get(), CU_STREAM_CAPTURE_MODE_GLOBAL);
    work(stream_.get());
    CUDA_CALL(cuStreamEndCapture, stream_.get(), &graph_);
    CUDA_CALL(cuGraphInstantiateWithFlags, &executable_, graph_, 0);
  }
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() {
    CUDA_FUNCTION(cuGraphExecDestroy)(executable_);
    CUDA_FUNCTION(cuGraphDestroy)(graph_);
  }

  void replay() const { CUDA_CALL(cuGraphLaunch, executable_, stream_.get()); }

 private:
  OwnedStream stream_;
  CUgraph graph_ = nullptr;
  CUgraphExec executable_ = nullptr;
};

}  // namespace opforge::internal
