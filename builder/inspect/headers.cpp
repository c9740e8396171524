#include "builder/inspect/headers.hpp"

#include <algorithm>
#include <array>

#include "builder/inspect/host_macros.hpp"
#include "builder/inspect/program.hpp"
#include "builder/inspect/torch_parts.hpp"
#include "builder/sources/prelude.hpp"
#include "support/format.hpp"

namespace opforge::internal {
namespace {

/// The names in one of the prelude's headers.
struct Offer {
  std::string header;
  /// What its lines start with `#define` or `using` for, outside any namespace.
  Names global;
  /// Every word of its code: too many, which costs no more than including it in vain.
  Names words;
};

Offer read_offer(std::string_view stem) {
  Offer offer{.header = formatted("prelude/{}.cuh", stem)};
  std::string_view rest =
      std::ranges::find(prelude_files(), offer.header, &EmbeddedFile::path)->text;
  bool in_namespace = false;
  while (!rest.empty()) {
    std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(rest.size(), line.size() + 1));
    in_namespace = line.starts_with("namespace") || (in_namespace && !line.starts_with("}  //"));
    const bool declares =
        !in_namespace && (line.starts_with("#define") || line.starts_with("using"));
    line = line.substr(0, line.find("//"));
    for (int count = 0; !line.empty();) {
      const std::size_t size =
          std::ranges::find_if_not(line, is_identifier_character) - line.begin();
      if (size > 0 && ++count == 2 && declares) {
        offer.global.insert(line.substr(0, size));
      } else if (size > 0 && in_namespace) {
        offer.words.insert(line.substr(0, size));
      }
      line.remove_prefix(std::max<std::size_t>(size, 1));
    }
  }
  return offer;
}

const std::vector<Offer>& standard_offers() {
  static const std::vector<Offer> offers = {
      read_offer("c_types"), read_offer("cmath"), read_offer("limits"),  read_offer("type_traits"),
      read_offer("utility"), read_offer("tuple"), read_offer("complex"), read_offer("runtime")};
  return offers;
}

bool shares_a_name(const Names& used, const Names& offered) {
  return std::ranges::any_of(used, [&](std::string_view name) { return offered.contains(name); });
}

/// One of CUDA's libraries that takes long to compile, or that host headers bring along.
struct Library {
  /// What its headers' names start with.
  std::string_view prefix;
  /// The header to add where the source includes none itself.
  std::string_view main;
  bool (*is_used)(const Reached& reached);
};

bool uses_part(const Reached& reached, std::string_view part) {
  return std::ranges::any_of(reached.undeclared, [&](std::string_view name) {
    return name.find(part) != std::string_view::npos;
  });
}

bool uses_fp16(const Reached& reached) {
  return std::ranges::any_of(reached.undeclared, [](std::string_view name) {
    return is_among(name, " half half2 nv_half nv_half2 make_half2 ") ||
           (name.starts_with("__") && name.find("half") != std::string_view::npos) ||
           is_half_intrinsic(name);
  });
}

/// With `using namespace cub`, any name like those of CUB's classes and functions may be one.
bool uses_cub(const Reached& reached) {
  const auto is_capitalized = [](std::string_view name) {
    return name.size() > 2 && name[0] >= 'A' && name[0] <= 'Z';
  };
  return reached.qualifiers.contains("cub") ||
         (reached.opened.contains("cub") &&
          std::ranges::any_of(reached.undeclared, is_capitalized));
}

bool uses_namespace(const Reached& reached, std::string_view name) {
  return reached.qualifiers.contains(name) || reached.opened.contains(name);
}

constexpr std::array<Library, 11> libraries = {{
    {"cuda_fp16", "cuda_fp16.h", uses_fp16},
    {"cuda_bf16", "cuda_bf16.h", [](const Reached& r) { return uses_part(r, "bfloat16"); }},
    {"cuda_fp8", "cuda_fp8.h",
     [](const Reached& r) { return uses_part(r, "__nv_fp8") || uses_part(r, "__nv_cvt"); }},
    {"cuda.h", "cuda.h",
     [](const Reached& r) {
       return uses_part(r, "CUtensorMap") || uses_part(r, "CUtexObject") ||
              uses_part(r, "CUsurfObject");
     }},
    {"curand", "curand_kernel.h", [](const Reached& r) { return uses_part(r, "curand"); }},
    {"mma.h", "mma.h", [](const Reached& r) { return r.undeclared.contains("nvcuda"); }},
    {"cooperative_groups", "cooperative_groups.h",
     [](const Reached& r) { return r.undeclared.contains("cooperative_groups"); }},
    {"cub/", "prelude/cub.cuh", uses_cub},
    {"thrust/", "", [](const Reached& r) { return uses_namespace(r, "thrust"); }},
    {"cccl/cuda/", "", [](const Reached& r) { return uses_namespace(r, "cuda"); }},
    {"cuda/", "", [](const Reached& r) { return uses_namespace(r, "cuda"); }},
}};

void plan_prelude(const Reached& reached, HeaderPlan& plan) {
  for (const Offer& offer : standard_offers()) {
    // These two have everyday names such as `get` and `real`. Only their own counts.
    const bool is_large =
        offer.header.ends_with("/tuple.cuh") || offer.header.ends_with("/complex.cuh");
    const bool used = std::ranges::any_of(reached.of_std, [&](std::string_view name) {
      return offer.words.contains(name) &&
             (!is_large || name.find("tuple") != std::string_view::npos ||
              is_among(name, " tie apply ignore complex polar "));
    });
    // The functions of <cmath> are global too, and it adds overloads to them.
    const bool of_math =
        offer.header.ends_with("/cmath.cuh") && shares_a_name(reached.undeclared, offer.words);
    if (used || of_math || shares_a_name(reached.undeclared, offer.global)) {
      plan.added.push_back(offer.header);
      plan.has_cccl |= is_large;
    }
  }
}

void plan_library(const Library& library, const Inspection& inspection, HeaderPlan& plan) {
  bool included = false;
  for (const auto& header : inspection.external) {
    if (header.starts_with(library.prefix) && (is_device_header(header) || stand_in_for(header))) {
      plan.kept.insert(header);
      included = true;
    }
  }
  // The 16-bit types also come with host headers, perhaps before the source includes them itself.
  // But its own include stands where it does if the source configures them.
  const auto configures = [](const auto& file) {
    return file.second.find("__CUDA_NO_") != std::string::npos;
  };
  const bool early =
      library.prefix.ends_with("16") && std::ranges::none_of(inspection.files, configures);
  const std::string main(library.main);
  if ((!included || early) && (main.starts_with("prelude/") || is_available(main, inspection))) {
    plan.added.push_back(main);
  }
  plan.has_cccl |= !library.prefix.starts_with("cuda_") && library.prefix != "mma.h" &&
                   library.prefix != "cuda.h";
}

/// Under NVRTC, these two declare a `uint64_t` that is not the host's.
void amend_barrier_headers(const Inspection& inspection, HeaderPlan& plan) {
  for (const Path& folder : inspection.cuda_folders) {
    for (const char* header : {"cuda_pipeline_helpers.h", "cuda_awbarrier_helpers.h"}) {
      if (const std::string text = peek_file(folder / header); !text.empty()) {
        plan.amended.emplace(header, replace_all(text, "typedef unsigned long long uint64_t",
                                                 "typedef unsigned long uint64_t"));
      }
    }
  }
}

}  // namespace

bool prelude_has_global(std::string_view name) {
  return prelude_has_torch_global(name) ||
         std::ranges::any_of(standard_offers(),
                             [&](const Offer& offer) { return offer.global.contains(name); });
}

bool prelude_has_std(std::string_view name) {
  return is_among(name, " move forward initializer_list ") ||
         std::ranges::any_of(standard_offers(),
                             [&](const Offer& offer) { return offer.words.contains(name); });
}

bool is_builtin(std::string_view name) {
  return name.starts_with("__") || name.starts_with("CUDART_") || prelude_has_global(name) ||
         is_among(name, " size_t ptrdiff_t half half2 NULL ") ||
         element_named(name) != Scalar::record;
}

bool is_builtin_function(std::string_view name) {
  return standard_offers()[1].words.contains(name) ||
         is_among(
             name,
             " all any ballot clock min max umin umax norm normf rnorm rsqrt rsqrtf rcbrt "
             "exp10 sincos sinpi cospi erfinv normcdf saturate mulhi mul24 j0 j1 jn y0 y1 yn ");
}

bool is_half_intrinsic(std::string_view name) {
  static const Strings stems = split(
      "add sub mul div 2div fma cmadd neg abs max min isnan isinf eq ne lt le gt ge beq bne blt "
      "ble "
      "bgt bge",
      " ");
  return name.starts_with("__h") && std::ranges::any_of(stems, [&](const std::string& stem) {
           // What may follow is as in `__hadd2_rn`, `__hequ` and `__hmax_nan`.
           return name.substr(3).starts_with(stem) &&
                  (name.size() == 3 + stem.size() ||
                   std::string_view("2_u").find(name[3 + stem.size()]) != std::string_view::npos);
         });
}

bool is_device_namespace(std::string_view name) {
  return is_among(name, " cuda cub thrust nvcuda wmma cooperative_groups nv ");
}

bool is_available(const std::string& header, const Inspection& inspection) {
  return is_device_header(header) &&
         std::ranges::any_of(inspection.cuda_folders,
                             [&](const Path& folder) { return is_file(folder / header); });
}

HeaderPlan plan_headers(const Program& program, const Reached& reached,
                        const Inspection& inspection) {
  HeaderPlan plan;
  plan_prelude(reached, plan);
  plan_torch(program.stream(), reached, plan);
  for (const Library& library : libraries) {
    if (library.is_used(reached)) {
      plan_library(library, inspection, plan);
    }
  }
  for (const auto& header : inspection.external) {
    const bool of_library = std::ranges::any_of(
        libraries, [&](const Library& library) { return header.starts_with(library.prefix); });
    if (of_library || header == "tuple" || header == "complex") {
      continue;
    }
    const bool is_included = program.stream().included.contains(header);
    if (stand_in_for(header) && inspection.is_file) {
      // Before the file, so that its own macros neither change the prelude nor give way to it.
      std::ranges::copy(is_included ? prelude_parts_of(header) : Strings{},
                        std::back_inserter(plan.added));
    } else if (stand_in_for(header) || is_available(header, inspection)) {
      plan.kept.insert(header);
    } else if (is_included && (!is_known_header(header) || is_device_header(header))) {
      plan.missing.push_back(header);
    }
  }
  if (std::ranges::any_of(plan.kept, [](const std::string& header) {
        return header.starts_with("cuda_pipeline") || header.starts_with("cuda_awbarrier");
      })) {
    amend_barrier_headers(inspection, plan);
  }
  for (const char* name : {"cub", "cuda", "thrust"}) {
    if (reached.opened.contains(name)) {
      plan.namespaces.emplace_back(name);
    }
  }
  return plan;
}

}  // namespace opforge::internal
