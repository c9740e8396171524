#include "opforge/builder.hpp"

#include "builder/report/quick_check.hpp"
#include "builder/report/report.hpp"
#include "builder/runtime/session.hpp"
#include "ops/catalog.hpp"
#include "support/error.hpp"

namespace opforge {

namespace {

internal::SourceOptions internal_form(const LoadOptions& options) {
  return {options.include_folders, options.defines, options.options};
}

}  // namespace

std::string_view version() noexcept {
  return OPFORGE_VERSION;
}

Builder::Builder()
    : session_(std::make_shared<internal::Session>(internal::builtin_catalog(),
                                                   internal::Settings::from_environment())) {}

Op Builder::load(const std::filesystem::path& name_or_path, const LoadOptions& options) const {
  const internal::Catalog& catalog = session_->catalog();
  const internal::SourceOptions own = internal_form(options);
  if (catalog.meant_by(name_or_path) != nullptr && !own.empty()) {
    internal::fail(ErrorCode::invalid_argument,
                   "{} is built in, and takes no include folders, defines or options",
                   name_or_path.native());
  }
  return Op(session_->module(catalog.open(name_or_path, own)));
}

Op Builder::compile(const Source& source, const LoadOptions& options) const {
  return Op(session_->module(
      internal::open_text(source.name, source.text, source.headers, internal_form(options))));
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
