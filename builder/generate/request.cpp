#include "builder/generate/request.hpp"

#include "support/fields.hpp"
#include "support/format.hpp"

namespace opforge::internal {

Digest Request::key() const {
  return Digest::of_fields({"request 1", op, variant, target.name(), source, entry,
                            pack_fields(options), headers->digest.hex()});
}

std::string Request::address() const {
  return entry.starts_with("static_cast<") ? entry : "&" + entry;
}

std::string Request::description() const {
  return formatted("{} {} for {}", op, variant, target.name());
}

}  // namespace opforge::internal
