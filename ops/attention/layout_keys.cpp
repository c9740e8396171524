#include "ops/attention/layout_keys.hpp"

#include "support/error.hpp"
#include "support/fork.hpp"
#include "support/hash.hpp"

namespace opforge::internal {
namespace {

struct Registry {
  std::mutex mutex;
  std::map<std::string, std::weak_ptr<KeyedLayout>, std::less<>> by_key;
};

/// Never destroyed, since a daemon thread may be in an op at exit.
Registry& registry() {
  static auto* instance = new Registry;
  return *instance;
}

}  // namespace

std::shared_ptr<KeyedLayout> keyed_layout(std::span<const std::uint8_t> blocks, int heads, int rows,
                                          int columns, int block_size) {
  const Digest content = Digest::of({reinterpret_cast<const char*>(blocks.data()), blocks.size()});
  const std::string key =
      formatted("{}x{}x{}/{}/{}", heads, rows, columns, block_size, content.hex());

  const ForkBarrier barrier;
  const std::scoped_lock lock(registry().mutex);
  std::erase_if(registry().by_key, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<KeyedLayout>& entry = registry().by_key[key];
  std::shared_ptr<KeyedLayout> keyed = entry.lock();
  if (!keyed) {
    auto layout = std::make_shared<BlockLayout>(blocks, heads, rows, columns, block_size);
    entry = keyed = std::make_shared<KeyedLayout>(KeyedLayout{key, std::move(layout)});
  }
  return keyed;
}

std::shared_ptr<KeyedLayout> layout_with(std::string_view key) {
  const ForkBarrier barrier;
  const std::scoped_lock lock(registry().mutex);
  const auto found = registry().by_key.find(key);
  auto keyed = found == registry().by_key.end() ? nullptr : found->second.lock();
  if (!keyed) {
    fail(ErrorCode::unsupported,
         "a compiled graph's Layout is gone. Keep it, or an equal one, while the graph may run.");
  }
  return keyed;
}

}  // namespace opforge::internal
