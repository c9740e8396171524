#include "builder/runtime/capture.hpp"

namespace opforge::internal {
namespace {

struct Share {
  std::shared_ptr<GraphResource> resource;
  Share* next = nullptr;
};

/// A list with no lock, as the driver's thread must not wait, and may run while the process exits.
std::atomic<Share*> ended_shares = nullptr;

void end_share(void* pointer) {
  auto* share = static_cast<Share*>(pointer);
  while (!ended_shares.compare_exchange_weak(share->next, share)) {
  }
}

}  // namespace

void copy_outside_capture(CUdeviceptr destination, CUdeviceptr source, std::size_t bytes,
                          std::string_view action) {
  const Driver& cuda = driver();
  const OutsideCapture outside;
  CUstream stream = nullptr;
  cuda.check(cuda.create_stream(&stream, CU_STREAM_NON_BLOCKING), action);
  const std::unique_ptr<CUstream_st, decltype(cuda.destroy_stream)> owned(stream,
                                                                          cuda.destroy_stream);
  cuda.check(cuda.queue_any_copy(destination, source, bytes, stream), action);
  cuda.check(cuda.synchronize_stream(stream), action);
}

void GraphResource::collect() {
  for (Share* next = ended_shares.exchange(nullptr); next != nullptr;) {
    const std::unique_ptr<Share> share(next);
    next = share->next;
  }
}

void GraphResource::share_if_capturing(Stream stream) {
  const Driver& cuda = driver();
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t capture = 0;
  CUgraph graph = nullptr;
  // What is wrong with a stream is for the launch to say.
  if (cuda.capture_info(stream, &status, &capture, &graph, nullptr, nullptr) != CUDA_SUCCESS ||
      status != CU_STREAM_CAPTURE_STATUS_ACTIVE || capture == last_capture_) {
    return;
  }
  constexpr std::string_view action = "add to a CUDA graph";
  auto share = std::make_unique<Share>(shared_from_this());
  CUuserObject object = nullptr;
  cuda.check(cuda.create_user_object(&object, share.get(), end_share, 1,
                                     CU_USER_OBJECT_NO_DESTRUCTOR_SYNC),
             action);
  static_cast<void>(share.release());  // NOLINT(bugprone-unused-return-value): the object has it.
  cuda.check(cuda.give_to_graph(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE), action);
  last_capture_ = capture;
}

}  // namespace opforge::internal
