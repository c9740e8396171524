#include "builder/inspect/layout.hpp"

#include "support/format.hpp"

namespace opforge::internal {
namespace {

Names base_classes(const Program& program, const std::vector<bool>& kept) {
  Names bases;
  for (std::size_t index = 0; index < kept.size(); ++index) {
    const Declaration& type = program[index];
    if (kept[index] && type.kind == Declaration::Kind::type && type.body < type.end) {
      for (std::size_t at = type.body; at > type.name_at; --at) {
        bases.insert(program.stream().text(at));
      }
    }
  }
  return bases;
}

/// A derived class uses its base's tail padding only if the base is not plain old data, and any
/// constructor or destructor makes it so.
std::string special_member(const TokenStream& stream, const Declaration& member) {
  const std::string_view name = stream.text(member.name_at);
  if (stream.text(member.name_at - 1) == "~") {
    return formatted("__device__ ~{}() {{}} ", name);
  }
  if (is_among(stream.text(member.name_at + 2), " ) void ")) {
    return formatted("__device__ {}() {{}} ", name);
  }
  return formatted("__device__ explicit {}(char (****)[{}]); ", name, member.begin);
}

}  // namespace

std::map<std::size_t, std::string> layout_stand_ins(const Program& program,
                                                    const std::vector<bool>& kept) {
  const TokenStream& stream = program.stream();
  const Names bases = base_classes(program, kept);
  std::map<std::size_t, std::string> stand_ins;
  for (std::size_t index = 0; index < kept.size(); ++index) {
    const Declaration& member = program[index];
    if (kept[index] || member.kind != Declaration::Kind::function || member.parent == nowhere ||
        !kept[member.parent]) {
      continue;
    }
    const std::string_view owner = stream.text(program[member.parent].name_at);
    if (member.is_virtual) {
      // The class must keep its pointer to a vtable.
      stand_ins[member.begin] =
          formatted("__device__ virtual void opforge_virtual_{}() {{}} ", index);
    } else if (stream.text(member.name_at) == owner && bases.contains(owner)) {
      stand_ins[member.begin] = special_member(stream, member);
    }
  }
  return stand_ins;
}

}  // namespace opforge::internal
