#include "builder/service/misses.hpp"

#include <nlohmann/json.hpp>

namespace opforge::internal {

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
  note["format"] = 1;
  cache.leave_note(Digest::of_fields({"miss", request.op}),
                   note.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

std::optional<Miss> last_miss(const Cache& cache, const std::string& op) {
  try {
    const auto note = nlohmann::json::parse(cache.note(Digest::of_fields({"miss", op})));
    return note.at("format") == 1 ? std::optional(note.get<Miss>()) : std::nullopt;
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

}  // namespace opforge::internal
