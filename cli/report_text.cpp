#include "cli/report_text.hpp"

#include <algorithm>

#include "builder/report/cluster_status.hpp"
#include "cli/terminal.hpp"
#include "support/format.hpp"

namespace opforge::internal {
namespace {

constexpr std::size_t name_width = 23;
constexpr std::size_t installed_width = 11;
constexpr std::size_t label_width = 33;

std::string dots_after(std::string_view text, std::size_t width) {
  const std::string dots(std::max<std::size_t>(width - std::min(width, text.size()), 1), '.');
  return " " + dots + " ";
}

void print_rule() {
  print_line(std::string(50, '-'));
}

void print_warning(const std::string& message) {
  print_line(formatted(" {}  {}", painted("[WARNING]", Colour::yellow), message));
}

void print_row(const std::string& label, const std::string& value) {
  print_line(label + dots_after(label, label_width) + value);
}

std::string verdict_of(const Verification& verification) {
  switch (verification.outcome) {
    case Verification::Outcome::passed:
      return painted("[OKAY]", Colour::green);
    case Verification::Outcome::failed:
      return painted("[FAIL]", Colour::red) + " " + verification.detail;
    case Verification::Outcome::not_run:
      break;
  }
  return painted("[SKIP]", Colour::yellow) + " " + verification.detail;
}

void print_ops(const Report& report, bool show_warnings) {
  print_rule();
  print_line("opforge op report");
  print_rule();
  print_line("installed:  it runs on the CPU, or a bundle holds all its variants.");
  print_line("compatible: it compiled for each GPU, or a bundle holds it.");
  print_line("An op that is not installed is compiled when first used.");
  print_rule();
  print_line("op name" + dots_after("op name", name_width) + "installed" +
             dots_after("installed", installed_width) + "compatible");
  print_rule();
  for (const OpStatus& op : report.ops) {
    if (show_warnings) {
      for (const auto& line : split(op.reason + "\n" + join(op.notes, "\n"), "\n")) {
        print_warning(line);
      }
    }
    const char* installed = op.installed ? "[YES]" : "[NO]";
    print_line(op.name + dots_after(op.name, name_width) +
               painted(installed, op.installed ? Colour::green : Colour::yellow) +
               dots_after(installed, installed_width) +
               (op.compatible ? painted("[OKAY]", Colour::green) : painted("[NO]", Colour::red)));
  }
  print_rule();
  for (const OpStatus& op : report.ops) {
    if (op.verification) {
      print_row("verify " + op.name, verdict_of(*op.verification));
    }
  }
  if (report.ops.front().verification) {
    print_rule();
  }
}

std::string half_text(const HalfSupport& half) {
  Strings present;
  Strings absent;
  for (const auto& [name, available] : half.operations) {
    (available ? present : absent).push_back(name);
  }
  if (half.operations.empty()) {
    return "unknown: " + half.problem;
  }
  return (present.empty() ? "none" : join(present, " ")) +
         (absent.empty() ? "" : "; missing: " + join(absent, " "));
}

void print_cuda(const Report& report) {
  const auto& driver = report.gpus.driver;
  print_row("driver cuda version", driver ? driver->text() : "not found");
  for (std::size_t index = 0; index < report.gpus.gpus.size(); ++index) {
    const Gpu& gpu = report.gpus.gpus[index];
    print_row(formatted("gpu {}", index),
              formatted("{}, compute capability {}, {}", gpu.name, capability_text(gpu.sm),
                        format_size(gpu.memory_bytes)));
  }
  if (report.gpus.gpus.empty()) {
    print_row("gpu", "not found");
  }
  const auto describe = [](const NvrtcInstall& nvrtc) {
    return formatted("{} ({}: {})", nvrtc.abilities.version.text(), nvrtc.file.origin,
                     nvrtc.file.path.native());
  };
  print_row("nvrtc version", report.nvrtc ? describe(*report.nvrtc) : "not found");
  for (const NvrtcCandidate& other : report.nvrtcs) {
    if (other.install && report.nvrtc && other.file.path != report.nvrtc->file.path) {
      print_row("other nvrtc", describe(*other.install));
    }
  }
  print_row("nvcc version", "not needed");
  print_row("cuda headers", report.headers ? formatted("{} ({})", report.headers->version.text(),
                                                       report.headers->folders.front().native())
                                           : "not found (built-in ops need none)");
  print_row("cublaslt version", report.cublaslt ? formatted("{} ({})", report.cublaslt->version,
                                                            report.cublaslt->path.native())
                                                : "not found");
  for (const auto& [target, half] : report.targets) {
    const Strings features = feature_names(target.features());
    print_row(target.name() + " features", features.empty() ? "none" : join(features, " "));
    print_row(target.name() + " half precision", half_text(half));
  }
}

void print_python(const Report& report) {
  const auto or_none = [](const std::string& text) { return text.empty() ? "None" : text; };
  print_row("torch install path", report.torch ? report.torch->path.native() : "not found");
  if (report.torch) {
    print_row("torch version", report.torch->version);
    print_row("torch cuda version", or_none(report.torch->cuda_version));
    print_row("torch hip version", or_none(report.torch->hip_version));
  }
  if (report.deepspeed) {
    print_row("deepspeed install path", report.deepspeed->path);
    print_row("deepspeed info", report.deepspeed->version);
  }
}

void print_environment(const Report& report) {
  const auto list = [](const Paths& paths) {
    return paths.empty() ? "none" : join(Strings(paths.begin(), paths.end()), ", ");
  };
  print_line("opforge general environment info:");
  print_row("opforge install path", report.install_path);
  print_row("opforge info", OPFORGE_VERSION);
  print_python(report);
  print_cuda(report);
  const Strings& missing = report.missing_for_extensions;
  print_row("cuda extensions",
            missing.empty() ? "can be built" : "cannot be built: " + join(missing, " "));
  print_row("cpu", formatted("{}, {} usable, {} threads for ops", report.host.cpu_name,
                             report.host.usable_cpus, report.host.cpu_op_threads));
  print_row("cpu instruction sets", join(report.host.instruction_sets, " "));
  print_row("cache folder", list(report.cache.folders));
  print_row("cache use",
            formatted("{} entries, {} of {}", report.cache.entries, format_size(report.cache.bytes),
                      format_size(report.cache.capacity)));
  print_row("bundles", list(report.bundles));
  print_row("remote", report.remote ? summary_of(*report.remote) : "none");
  const auto& shared_memory = report.host.shared_memory_bytes;
  print_row("shared memory (/dev/shm) size",
            shared_memory ? format_size(*shared_memory) : "unknown");
}

}  // namespace

void print_report(const Report& report, bool show_warnings) {
  if (!report.ops.empty()) {
    print_ops(report, show_warnings);
  }
  print_environment(report);
  if (show_warnings) {
    std::ranges::for_each(report.warnings, print_warning);
  }
}

}  // namespace opforge::internal
