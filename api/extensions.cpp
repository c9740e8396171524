#include "api/extensions.hpp"

#include "builder/extension/build.hpp"
#include "builder/extension/stand_in.hpp"

namespace opforge::detail {

using internal::CudaVersion;

void build_extension(const std::string& name, const std::string& folder,
                     const ExtensionSources& sources, const std::vector<std::string>& link_flags,
                     const std::string& output, int cuda, bool verbose) {
  internal::ExtensionPlan plan{
      .name = name,
      .folder = folder,
      .link_flags = link_flags,
      .output = output,
      .cuda = cuda == 0 ? std::nullopt : std::optional(CudaVersion::from_number(cuda)),
      .verbose = verbose};
  for (const auto& [path, is_cuda, flags] : sources) {
    plan.sources.push_back({path, is_cuda, flags});
  }
  internal::Resolver resolver(internal::Settings::from_environment());
  internal::build_extension(resolver, plan);
}

std::vector<std::string> missing_for_extensions(int cuda) {
  return internal::find_kit(CudaVersion::from_number(cuda)).all_missing(cuda != 0);
}

std::string cached_note(const std::string& topic) {
  return internal::Cache(internal::Settings::from_environment().cache)
      .note(internal::Digest::of(topic));
}

void leave_note(const std::string& topic, const std::string& text) {
  internal::Cache(internal::Settings::from_environment().cache)
      .leave_note(internal::Digest::of(topic), text);
}

std::string cuda_stand_in(int cuda) {
  return internal::make_stand_in(internal::find_kit(CudaVersion::from_number(cuda)));
}

}  // namespace opforge::detail
