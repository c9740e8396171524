#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "builder/generate/signature.hpp"
#include "builder/probe/cuda_version.hpp"
#include "builder/probe/target.hpp"

// Stored as the payload of a blob. Format 1 is three fields (see `pack_fields`): the format's
// version, the members below as a JSON object, and the image. Readers ignore unknown JSON keys.

namespace opforge::internal {

inline constexpr const char* artifact_format = "1";

/// A `__device__` or `__constant__` variable in an image.
struct DeviceVariable {
  Slot slot;
  std::string symbol;
  /// Kernels may write to it.
  bool is_mutable = false;
};

/// A line whose half-precision arithmetic goes through fp32.
struct EmulatedLine {
  /// As a SourceSet names it.
  std::string file;
  int line = 0;
  std::string operation;
};

/// What goes into a compile beside its variant and its target, in a form that people can compare.
struct Ingredients {
  /// The start of each one's hash, by the name that a SourceSet gives it.
  std::map<std::string, std::string> files;
  Strings options;
  std::string entry;
  /// By part: NVRTC, CUDA's headers and the inspector.
  std::map<std::string, std::string> toolchain;
};

/// What a kernel takes of a multiprocessor, as ptxas reports it.
struct Resources {
  /// For each thread.
  int registers = 0;
  int stack_bytes = 0;
  int spill_bytes = 0;
  /// Of static shared memory.
  int shared_bytes = 0;
  /// From `__launch_bounds__`; 0 if there is no bound.
  int max_threads = 0;
};

/// One compiled kernel, and what a launch must know of it.
struct Artifact {
  Target target;
  /// A cubin, or PTX text.
  std::string image;
  /// The kernel's name in the image. For an extension, a line for each line of the entry.
  std::string symbol;
  std::vector<std::uint32_t> parameter_sizes;
  /// From `__launch_bounds__`; 0 if there is no bound.
  int max_threads = 0;

  /// ptxas's figures. They are 0 for PTX, which the driver assembles.
  int registers = 0;
  int stack_bytes = 0;
  int spill_bytes = 0;
  /// For each line of `symbol`; all zero for a variable. PTX has none. It may be absent from the
  /// JSON.
  std::vector<Resources> resources;

  /// What it was made from, and by what.
  std::string request_key;
  CudaVersion nvrtc_version;
  std::string nvrtc_identity;
  /// It may be absent from the JSON.
  Ingredients ingredients;

  /// These are for users' kernels alone, and may be absent from the JSON.
  /// The `preparation_version` that it was made under.
  int preparation = 1;
  Slots parameters;
  /// It writes through a tensor map or a surface, to memory that no parameter need point to.
  bool writes_by_handle = false;
  std::vector<DeviceVariable> variables;
  std::vector<EmulatedLine> emulated;
};

void to_json(nlohmann::json& json, const Ingredients& ingredients);
void from_json(const nlohmann::json& json, Ingredients& ingredients);

std::string encode_artifact(const Artifact& artifact);

/// Throws unless `bytes` is an artifact of a format that this release reads.
Artifact decode_artifact(std::string_view bytes);

/// Whether a driver loads what an NVRTC makes. A cubin needs the driver to be of NVRTC's major
/// version or later; PTX needs it to be no older than NVRTC. An unknown driver loads anything.
bool driver_loads(const std::optional<CudaVersion>& driver, CudaVersion nvrtc,
                  const Target& target);

}  // namespace opforge::internal
