#pragma once

#include <mutex>

#include "builder/extension/flags.hpp"
#include "builder/extension/host_job.hpp"
#include "builder/extension/kit.hpp"
#include "builder/probe/helper.hpp"
#include "cache/cache.hpp"
#include "support/memory_file.hpp"

namespace opforge::internal {

/// One source file of an extension, and all of the user's that it includes.
struct Unit {
  Path path;
  bool is_cuda = false;
  Flags flags;
  std::shared_ptr<const OpSource> source;

  [[nodiscard]] std::string id() const { return Digest::of(path.native()).hex().substr(0, 16); }
};

/// The Clang in opforge-inspect, for one thread.
class Clang {
 public:
  HostResult run(const std::string& command, const HostJob& job);
  /// The next job gets a new process.
  void restart() { program_.stop(); }

 private:
  Helper program_{"opforge-inspect"};
};

/// Has Clang compile an extension's files, through the cache. Threads may share it.
class HostCompiler {
 public:
  /// `tries_lean` is false if the extension is known to need whole precompiled headers.
  HostCompiler(Cache& cache, const Kit& kit, Path folder, bool with_cuda, bool tries_lean);

  /// With PyTorch's header precompiled, where that cannot change the result.
  HostResult object_of(const Unit& unit, Clang& clang);
  /// Of one of the `module_files`.
  HostResult own_object(const std::string& name, Clang& clang);
  /// One that holds these bytes as the module's contents.
  static std::string contents_object(std::string_view contents, Clang& clang);
  HostResult ptx_of(const Unit& unit, int sm, const Strings& symbols, Clang& clang);

 private:
  struct Header {
    HostResult facts;
    MemoryFile file;
  };
  struct HeaderSlot {
    std::mutex making;
    std::shared_ptr<const Header> header;
  };

  /// What is the same for the file and for its precompiled header.
  [[nodiscard]] Strings shared_arguments(const Flags& flags, bool is_cuda) const;
  [[nodiscard]] HostJob job_for(const Unit& unit, const Strings& more) const;
  [[nodiscard]] Digest key_of(const std::string& command, const HostJob& job,
                              const std::string& evidence) const;
  HostResult cached(const std::string& command, const HostJob& job, const Labels& labels,
                    const std::string& evidence, const std::function<HostResult()>& make);
  std::shared_ptr<const Header> precompiled(const HostJob& job, const Labels& labels, Clang& clang);
  std::shared_ptr<const Header> make_header(const Unit& unit, const std::string& name, bool is_lean,
                                            Clang& clang);
  /// Null if the file can do with none.
  std::shared_ptr<const Header> header_for(const Unit& unit, bool is_lean, Clang& clang);
  /// Nothing if no precompiled header serves the file.
  std::optional<HostResult> with_header(const Unit& unit, HostJob job, bool is_lean, Clang& clang);

  Cache& cache_;
  const Kit& kit_;
  Path folder_;
  bool with_cuda_;
  bool tries_lean_;
  std::string clang_identity_;
  Memo<std::string, std::shared_ptr<HeaderSlot>> headers_;
};

}  // namespace opforge::internal
