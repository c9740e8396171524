#include "builder/service/stored_tunings.hpp"

#include <algorithm>
#include <tuple>

#include "support/log.hpp"

namespace opforge::internal {
namespace {

std::optional<std::string> from_bundles(const Resolver& resolver, const Digest& key) {
  for (const Bundle& bundle : resolver.bundles()) {
    if (auto blob = bundle.find(key)) {
      return std::move(blob->payload);
    }
  }
  return std::nullopt;
}

std::optional<std::string> from_cache(const Cache& cache, const Digest& key) {
  auto entry = cache.find(key);
  return entry ? std::optional(std::move(entry->payload)) : std::nullopt;
}

/// With a copy in the cache, for when the remote is down.
std::optional<std::string> from_remote(Resolver& resolver, const Digest& key) {
  const Cluster* cluster = resolver.cluster();
  auto bytes = cluster != nullptr ? cluster->cache().find({key, tuning_kind}) : std::nullopt;
  if (bytes) {
    keep_tuning(resolver.cache(), key, *bytes);
  }
  return bytes;
}

/// What takes the place of anything that the cache holds.
std::optional<std::string> from_outside(Resolver& resolver, const Digest& key) {
  auto bytes = from_bundles(resolver, key);
  return bytes ? bytes : from_remote(resolver, key);
}

void add_tunings(const BlobFolder& blobs, const Path& folder, std::vector<StoredTuning>& all) {
  for (const BlobFile& file : blobs.files()) {
    try {
      if (blobs.labels(file.key).value_or(Labels{}).kind == tuning_kind) {
        all.push_back({Tuning::decode(blobs.read(file.key).value_or(Blob{}).payload), folder});
      }
    } catch (const Error& error) {
      warn_once(file.key.hex(), formatted("in {}: {}.", folder.native(), error.what()));
    }
  }
}

}  // namespace

std::optional<std::string> find_tuning(Resolver& resolver, const Digest& key) {
  auto bytes = from_outside(resolver, key);
  return bytes ? bytes : from_cache(resolver.cache(), key);
}

std::string find_or_tune(Resolver& resolver, const Digest& key,
                         const std::function<std::string()>& tune) {
  if (auto bytes = from_outside(resolver, key)) {
    return std::move(*bytes);
  }
  Cache& cache = resolver.cache();
  const Cluster* cluster = resolver.cluster();
  if (cluster == nullptr) {
    return cache.find_or_make(key, [&] { return tuning_blob(tune()); }).payload;
  }
  const auto own = [&] {
    auto known = from_cache(cache, key);
    return known ? std::move(*known) : tune();
  };
  const auto shared = [&] {
    return tuning_blob(
        cluster->cache().find_or_make({key, tuning_kind}, cache.settings().longest_wait, own));
  };
  // What the cache holds serves only once the remote has been offered it.
  return cache.find_or_make(key, shared, [](const std::string& /*held*/) { return false; }).payload;
}

void keep_tuning(Cache& cache, const Digest& key, const std::string& bytes) {
  cache.find_or_make(
      key, [&] { return tuning_blob(bytes); },
      [&](const std::string& held) { return held == bytes; });
}

std::vector<StoredTuning> list_tunings(Resolver& resolver) {
  std::vector<StoredTuning> all;
  for (const Bundle& bundle : resolver.bundles()) {
    add_tunings(BlobFolder(bundle.folder()), bundle.folder(), all);
  }
  for (const Store* store : resolver.cache().stores()) {
    add_tunings(store->blobs(), store->folder(), all);
  }
  std::ranges::stable_sort(all, {}, [](const StoredTuning& stored) {
    const Tuning& tuning = stored.tuning;
    return std::tie(tuning.op, tuning.kernel, tuning.gpu, tuning.key);
  });
  return all;
}

}  // namespace opforge::internal
