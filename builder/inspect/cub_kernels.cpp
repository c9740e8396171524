#include "builder/inspect/cub_kernels.hpp"

#include <algorithm>

#include "builder/generate/outline.hpp"
#include "builder/inspect/blanking.hpp"
#include "builder/sources/include_scanner.hpp"
#include "builder/sources/prelude.hpp"
#include "support/format.hpp"

namespace opforge::internal {
namespace {

constexpr std::size_t largest_header = std::size_t{1} << 20;

/// The texts of headers that mix kernels with host code, and what each includes.
class Headers {
 public:
  explicit Headers(const Path& folder) : folder_(folder) {
    for (const Path& path : list_folder(folder / "cub/device")) {
      if (path.extension() == ".cuh") {
        read(path.lexically_relative(folder));
      }
    }
  }

  /// The header with the kernel that also brings the most of the entry's types, in the fewest
  /// files.
  [[nodiscard]] std::string best_for(std::string_view kernel,
                                     const std::set<std::string>& words) const {
    std::set<std::string> with_kernel;
    std::map<std::string, Strings> declared;
    for (const auto& [name, text] : texts_) {
      if (defines(text, kernel)) {
        with_kernel.insert(name);
      }
      std::ranges::copy_if(words, std::back_inserter(declared[name]),
                           [&](const std::string& word) { return declares(text, word); });
    }
    std::string best;
    std::pair<std::size_t, std::ptrdiff_t> best_merit;
    for (const auto& [name, text] : texts_) {
      const std::set<std::string> files = closure_of(name);
      std::set<std::string> found;
      bool has_kernel = false;
      for (const std::string& file : files) {
        found.insert(declared[file].begin(), declared[file].end());
        has_kernel |= with_kernel.contains(file);
      }
      const std::pair merit(found.size(), -std::ssize(files));
      if (has_kernel && (best.empty() || merit > best_merit)) {
        best = name;
        best_merit = merit;
      }
    }
    return best;
  }

  [[nodiscard]] FileTexts texts_of(const std::string& root) const {
    FileTexts texts;
    for (const std::string& name : closure_of(root)) {
      texts.emplace(name, texts_.at(name));
    }
    return texts;
  }

 private:
  static bool defines(std::string_view text, std::string_view kernel) {
    const std::string call = formatted("{}(", kernel);
    for (auto at = text.find(call); at != std::string_view::npos; at = text.find(call, at + 1)) {
      if (at > 0 && !is_identifier_character(text[at - 1])) {
        return true;
      }
    }
    return false;
  }

  static bool declares(std::string_view text, const std::string& word) {
    return std::ranges::any_of(split("struct class namespace", " "), [&](const std::string& key) {
      const std::string head = formatted("{} {}", key, word);
      const std::size_t at = text.find(head);
      return at != std::string_view::npos && at + head.size() < text.size() &&
             !is_identifier_character(text[at + head.size()]);
    });
  }

  /// From CUDA 13 on, <cub/util_device.cuh> hides its host code from NVRTC.
  [[nodiscard]] bool is_mixed(const std::string& name) const {
    return name.starts_with("cub/device/") ||
           (name == "cub/util_device.cuh" &&
            peek_file(folder_ / name).find("(NVRTC)") == std::string::npos);
  }

  void read(const std::string& name) {
    if (texts_.contains(name) || !is_mixed(name) || !is_file(folder_ / name)) {
      return;
    }
    const std::string& text = texts_[name] = peek_file(folder_ / name, largest_header);
    for (const HeaderName& header : scan_includes(text).names) {
      read(includes_[name].emplace_back(header.name));
    }
  }

  [[nodiscard]] std::set<std::string> closure_of(const std::string& root) const {
    std::set<std::string> found;
    for (Strings unread = {root}; !unread.empty();) {
      const std::string name = std::move(unread.back());
      unread.pop_back();
      if (texts_.contains(name) && found.insert(name).second && includes_.contains(name)) {
        std::ranges::copy(includes_.at(name), std::back_inserter(unread));
      }
    }
    return found;
  }

  Path folder_;
  FileTexts texts_;
  std::map<std::string, Strings> includes_;
};

std::set<std::string> words_of(std::string_view code) {
  std::string text(code);
  std::ranges::replace_if(text, [](char each) { return !is_identifier_character(each); }, ' ');
  const Strings words = split(text, " ");
  return {words.begin(), words.end()};
}

/// Of the headers that the sliced ones include, those that NVRTC reads.
bool is_needed(const std::string& header) {
  if (header.ends_with("/ensure_current_device.h") || header.ends_with("/device_synchronize.cuh")) {
    return false;
  }
  return is_device_header(header) || header == "cub/util_device.cuh" ||
         header.ends_with("load_iterator.h");
}

FileTexts sliced(const Inspection& library, const Inspection& inspection,
                 const std::set<std::string_view>& kernels) {
  const Program program(library, inspection.cuda_folders);
  std::vector<std::size_t> roots = program.kernels();
  std::erase_if(roots, [&](std::size_t index) {
    return !kernels.contains(program.stream().text(program[index].name_at));
  });
  HeaderPlan plan;
  std::ranges::copy_if(program.stream().included, std::inserter(plan.kept, plan.kept.end()),
                       is_needed);
  return blank_out(program, program.reach(roots, Program::Depth::classes, inspection.entry), plan);
}

}  // namespace

bool is_cub_kernel(std::string_view entry) {
  return trim(entry, ": ").starts_with("cub::");
}

std::vector<std::pair<std::size_t, std::size_t>> cub_kernels_named_in(const TokenStream& stream) {
  std::vector<std::pair<std::size_t, std::size_t>> found;
  for (std::size_t first = 0; first < stream.tokens.size(); ++first) {
    std::size_t last = first;
    while (stream.text(first) == "cub" && stream.text(last + 1) == "::") {
      last += 2;
    }
    if (last > first && stream.text(last).find("Kernel") != std::string_view::npos &&
        stream.text(last + 1) == "<") {
      found.emplace_back(first, last);
    }
  }
  return found;
}

bool add_cub_kernels(const Inspection& inspection, const Strings& instances, Slice& slice) {
  const auto folder = std::ranges::find_if(
      inspection.cuda_folders, [](const Path& each) { return is_folder(each / "cub/device"); });
  if (folder == inspection.cuda_folders.end()) {
    return false;
  }
  Inspection library{.root = "cub/opforge_kernels.cuh",
                     .options = inspection.options,
                     .target = inspection.target,
                     .nvrtc = inspection.nvrtc};
  const Headers headers(*folder);
  std::set<std::string_view> kernels;
  std::string& root = library.files[library.root];
  for (const std::string_view instance : instances) {
    const std::string_view qualified = template_of(instance);
    const std::string_view kernel = qualified.substr(qualified.rfind(':') + 1);
    if (kernel == "EmptyKernel" && instances.size() > 1 && inspection.nvrtc.major > 12) {
      continue;  // The other kernels' headers bring it.
    }
    if (kernel == "EmptyKernel") {
      // The host asks which target this one was built for, and chooses a policy by that. CUB hides
      // it from NVRTC.
      slice.preamble += formatted(
          "#include <cub/util_namespace.cuh>\nCUB_NAMESPACE_BEGIN {} template <class> __global__ "
          "void "
          "EmptyKernel() {{}} }} CUB_NAMESPACE_END\n",
          qualified.starts_with("cub::detail::") ? "namespace detail {" : "extern \"C++\" {");
    } else if (const std::string header = headers.best_for(kernel, words_of(instance));
               !header.empty()) {
      kernels.insert(kernel);
      library.files.merge(headers.texts_of(header));
      root += formatted("#include <{}>\n", header);
    } else {
      return false;
    }
  }
  if (kernels.empty()) {
    return true;
  }
  // A header that is not sliced may be the only one to include it.
  library.files.merge(headers.texts_of("cub/util_device.cuh"));
  // Policies depend on whether there are 128-bit integers. A job that mentions them has them.
  library.options.emplace_back("-D__CUDACC_RTC_INT128__");
  slice.preamble += "static_assert(sizeof(__int128) == 16, \"\");\n";
  slice.files.merge(sliced(library, inspection, kernels));
  // In CUDA 12, the headers that are not sliced include the host's.
  for (const char* header : {"cstdint", "stdint.h", "type_traits", "iostream"}) {
    slice.files.emplace(header, stand_in_for(header).value_or(""));
  }
  slice.files.emplace("iterator", "#include \"prelude/iterator.cuh\"\n");
  slice.preamble += "#include \"prelude/runtime.cuh\"\n#include \"prelude/type_traits.cuh\"\n";
  for (const std::string& word : words_of(inspection.entry)) {
    // An iterator may be the caller's choice, or that of a header which was left out.
    if (const std::string header = formatted("thrust/iterator/{}.h", word);
        is_file(*folder / header)) {
      slice.preamble += formatted("#include <{}>\n", header);
    }
  }
  slice.preamble += formatted("#include \"{}\"\n", library.root);
  return true;
}

}  // namespace opforge::internal
