#include "builder/service/misses.hpp"

#include <nlohmann/json.hpp>

namespace opforge::internal {
namespace {

Digest key_of(const std::string& op, bool builtin) {
  return Digest::of_fields({builtin ? "built-in miss" : "miss", op});
}

}  // namespace

// NOLINTNEXTLINE(misc-use-internal-linkage): the library finds these by their arguments' namespace.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Miss, op, variant, target, time, first_time, ingredients, paths)

void note_miss(const Cache& cache, const Request& request, const Toolchain* toolchain) {
  const std::int64_t now =
      std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
  static const std::int64_t first = now;
  nlohmann::json note = Miss{request.op,
                             request.variant,
                             request.variant.empty() ? "" : request.target.name(),
                             now,
                             first,
                             ingredients_of(request, toolchain),
                             {request.headers->paths.begin(), request.headers->paths.end()}};
  const bool builtin = request.kind == SourceKind::builtin;
  note["format"] = 1;
  note["builtin"] = builtin;
  cache.leave_note(key_of(request.op, builtin),
                   note.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

std::optional<Miss> last_miss(const Cache& cache, const std::string& op, bool builtin) {
  for (const bool under_builtin_key : {builtin, false}) {
    try {
      const auto note = nlohmann::json::parse(cache.note(key_of(op, under_builtin_key)));
      if (note.at("format") == 1 && note.value("builtin", builtin) == builtin) {
        auto miss = note.get<Miss>();
        miss.builtin = builtin;
        return miss;
      }
    } catch (const nlohmann::json::exception&) {
      continue;
    }
  }
  return std::nullopt;
}

}  // namespace opforge::internal
