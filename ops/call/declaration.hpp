#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <typeinfo>
#include <vector>

// What an op says of one of its functions, as data. ops/call/declare.hpp is how it says it.

namespace opforge::internal {

class Call;
struct Argument;

/// The types of element that a function can ask for. The first three are DType's.
enum class Element : std::uint8_t { fp32, fp16, bf16, int64, int8, uint8, int32, other };

/// How a tensor's memory must lie for the kernels. One that lies otherwise is copied.
enum class Memory : std::uint8_t {
  /// Contiguous, from a multiple of 16 bytes.
  packed,
  /// Contiguous.
  unaligned,
  /// The last stride is 1. The address and the other strides are positive multiples of 16 bytes.
  rows,
  strided,
};

/// `factor` times a named size, or with no name the factor alone.
struct Dimension {
  static constexpr int unnamed = -1;

  std::int64_t factor = 1;
  /// Its place in `Declaration::sizes`.
  int size = unnamed;
};

struct TensorRule {
  std::vector<Element> elements;
  /// It has the type `T`, which all such tensors of a call share.
  bool shares_type = false;
  bool has_shape = false;
  std::vector<Dimension> shape;
  Memory memory = Memory::packed;
  bool broadcasts = false;
  bool on_host = false;
};

struct Parameter {
  enum class Kind : std::uint8_t {
    tensor,
    integer,
    integers,
    real,
    flag,
    text,
    dtype,
    /// A C++ object that the caller holds on to.
    object,
    /// Any object of the caller's, which the function does not look at.
    anything,
  };
  enum class Access : std::uint8_t { in, in_out, out };

  Kind kind = Kind::tensor;
  Access access = Access::in;
  std::string name;
  bool optional = false;
  TensorRule rule;
  /// The range of an integer.
  std::int64_t least = 0;
  std::int64_t most = 0;
  const std::type_info* object_type = nullptr;

  [[nodiscard]] bool is_result() const { return access == Access::out; }
};

struct Declaration {
  std::string name;
  /// The arguments, and then the results.
  std::vector<Parameter> parameters;
  std::size_t argument_count = 0;
  /// The names that shapes use.
  std::vector<std::string> sizes;
  void (*run)(Call& call, Argument* arguments) = nullptr;

  /// Adds a parameter, with its name and its rule read from `text`. Throws if that is malformed.
  void add(Parameter parameter, std::string_view text);
};

}  // namespace opforge::internal
