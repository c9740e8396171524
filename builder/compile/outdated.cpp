#include "builder/compile/outdated.hpp"

#include <algorithm>

#include "builder/compile/inspector.hpp"
#include "support/error.hpp"
#include "support/log.hpp"

namespace opforge::internal {
namespace {

constexpr const char* marker = "preparation ";
constexpr const char* cause =
    "an earlier opforge, which built some sources otherwise than nvcc does";

bool is_labelled_current(const Labels& labels) {
  return integer_after(labels.provenance, marker).value_or(1) >= preparation_version;
}

}  // namespace

bool is_users(const Artifact& artifact) {
  return !artifact.parameters.empty() || artifact.ingredients.toolchain.contains("opforge-inspect");
}

bool is_users(const Bundle& bundle, const Digest& key, const Labels& labels) {
  if (labels.kind != artifact_kind || integer_after(labels.provenance, marker)) {
    return true;
  }
  try {
    return is_users(decode_artifact(bundle.find(key).value_or(Blob{}).payload));
  } catch (const Error&) {
    return false;  // It cannot be loaded either.
  }
}

bool is_outdated(const Request& request, const Artifact& artifact) {
  return request.from_user() && artifact.preparation < preparation_version;
}

void label_preparation(Labels& labels, int version) {
  labels.provenance += formatted("{}{}{}", labels.provenance.empty() ? "" : ", ", marker, version);
}

bool is_outdated(const Bundle& bundle, const Catalog& catalog) {
  return std::ranges::any_of(bundle.contents(), [&](const auto& entry) {
    const auto& [key, labels] = entry;
    return !is_labelled_current(labels) &&
           (catalog.find(labels.name) == nullptr || is_users(bundle, key, labels));
  });
}

std::string outdated_message(const Bundle& bundle) {
  return formatted(
      "the bundle {} has kernels from {}. They still load, but rebuild it into a fresh folder with "
      "`opforge build --output`.",
      bundle.folder().native(), cause);
}

void warn_if_outdated(const Bundle& bundle, const Blob& blob) {
  if (!is_labelled_current(blob.labels)) {
    warn_once("outdated " + bundle.folder().native(), outdated_message(bundle));
  }
}

void warn_if_outdated(const Request& request, const Artifact& artifact) {
  if (is_outdated(request, artifact)) {
    warn_once("outdated remote",
              formatted("{} came through a remote from {}. Upgrade the workers, or install NVRTC "
                        "here.",
                        request.description(), cause));
  }
}

}  // namespace opforge::internal
