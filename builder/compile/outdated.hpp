#pragma once

#include "builder/compile/artifact.hpp"
#include "builder/generate/catalog.hpp"
#include "cache/bundle.hpp"

// Bundles and borrowed kernels are found by the request alone, so they outlast a rise of
// `preparation_version`. What was made before the rise still loads, with a warning. In a bundle,
// the provenance of a user's artifact or outline ends in `preparation N`. Without that, N is 1.

namespace opforge::internal {

/// The label of a cache or bundle entry that holds an artifact.
inline constexpr const char* artifact_kind = "artifact";

/// A user's op may have a built-in one's name, so the name in an entry's labels cannot tell.
bool is_users(const Artifact& artifact);
bool is_users(const Bundle& bundle, const Digest& key, const Labels& labels);

bool is_outdated(const Request& request, const Artifact& artifact);

/// For a user's blob that goes into a bundle.
void label_preparation(Labels& labels, int version);

/// Whether any user's kernel or outline in it is outdated. This reads the whole bundle.
bool is_outdated(const Bundle& bundle, const Catalog& catalog);
std::string outdated_message(const Bundle& bundle);

/// For a user's blob that was taken from the bundle. Each bundle warns once.
void warn_if_outdated(const Bundle& bundle, const Blob& blob);

/// For an artifact that another machine made.
void warn_if_outdated(const Request& request, const Artifact& artifact);

}  // namespace opforge::internal
