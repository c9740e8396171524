#include "opforge/builder.hpp"

#include "builder/report/quick_check.hpp"
#include "builder/report/report.hpp"
#include "builder/runtime/session.hpp"
#include "ops/catalog.hpp"
#include "support/error.hpp"

namespace opforge {

std::string_view version() noexcept {
  return OPFORGE_VERSION;
}

std::string Op::name() const {
  return source_->name();
}

std::vector<std::string> Op::variants() const {
  std::vector<std::string> names;
  for (const auto& variant : source_->variants()) {
    names.push_back(variant.name);
  }
  return names;
}

Kernel Op::kernel(std::string_view variant) const {
  return Kernel(session_->kernel(source_, variant));
}

Builder::Builder()
    : session_(std::make_shared<internal::Session>(internal::builtin_catalog(),
                                                   internal::Settings::from_environment())) {}

Op Builder::load(const std::filesystem::path& name_or_path, const LoadOptions& options) const {
  const internal::Catalog& catalog = session_->catalog();
  if (catalog.contains(name_or_path.native()) &&
      !(options.include_folders.empty() && options.defines.empty())) {
    internal::fail(ErrorCode::invalid_argument,
                   "{} is built in, and takes no include folders or defines",
                   name_or_path.native());
  }
  return {session_, catalog.open(name_or_path, options.include_folders, options.defines)};
}

std::optional<std::string> Builder::obstacle(const std::filesystem::path& name_or_path) const {
  return quick_check(*session_, name_or_path);
}

std::string Builder::report_json(std::string_view arch_list) const {
  return to_json(make_report(*session_, {.arch = std::string(arch_list)}));
}

std::uint64_t Builder::compile_count() const {
  return session_->resolver().compile_count();
}

}  // namespace opforge
