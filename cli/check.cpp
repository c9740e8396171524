#include "builder/report/check.hpp"

#include "cli/flags.hpp"
#include "cli/terminal.hpp"
#include "ops/catalog.hpp"
#include "support/format.hpp"
#include "support/json.hpp"

namespace opforge::internal {
namespace {

struct CheckFlags {
  std::string file;
  std::string arch;
  SourceFlags source;
  UsageOptions usage;
};

std::string message_of(const Cause& cause) {
  if (cause.first_target.empty()) {
    return cause.message;
  }
  if (cause.feature.empty()) {
    return formatted("{} is the first target without this error: {}", cause.first_target,
                     cause.message);
  }
  return formatted("needs {}, which {} is the first to have: {}", cause.feature, cause.first_target,
                   cause.message);
}

Json json_of(const std::vector<Cause>& causes) {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  Json list = Json::array();
  for (const Cause& cause : causes) {
    Json more = Json::array();
    for (const auto& [file, line] : cause.more) {
      more.push_back({{"file", file}, {"line", line}});
    }
    list.push_back({{"file", cause.place.file},
                    {"line", cause.place.line},
                    {"message", message_of(cause)},
                    {"feature", or_null(cause.feature)},
                    {"first_target", or_null(cause.first_target)},
                    {"also_at", more}});
  }
  return list;
}

Json json_of(const KernelUsage& usage) {
  const auto figure = [&](int Resources::* member) {
    return usage.resources ? Json(*usage.resources.*member) : Json();
  };
  Json occupancy;
  if (usage.occupancy) {
    occupancy = {{"block", usage.block_threads},
                 {"blocks", usage.occupancy->blocks},
                 {"share", usage.occupancy->share},
                 {"limit", usage.occupancy->limit}};
  }
  return {{"name", usage.name},
          {"registers", figure(&Resources::registers)},
          {"spill_bytes", figure(&Resources::spill_bytes)},
          {"stack_bytes", figure(&Resources::stack_bytes)},
          {"shared_bytes", figure(&Resources::shared_bytes)},
          {"occupancy", occupancy},
          {"ptx", usage.ptx.empty() ? Json() : Json(usage.ptx)}};
}

Json json_of(const CheckResult& result) {
  Json kernels = Json::array();
  for (const auto& [kernel, declaration] : result.kernels) {
    Json parameters = Json::array();
    for (const OutlineParameter& parameter : kernel.parameters) {
      parameters.push_back({{"name", parameter.name}, {"type", parameter.type}});
    }
    Json template_parameters = Json::array();
    for (const TemplateParameter& parameter : kernel.template_parameters) {
      template_parameters.push_back({{"name", parameter.name}, {"type", parameter.type}});
    }
    kernels.push_back({{"name", kernel.name},
                       {"params", parameters},
                       {"template_params", template_parameters},
                       {"variants", kernel.instances},
                       {"file", kernel.file},
                       {"line", kernel.line}});
  }
  Json targets = Json::array();
  for (const TargetCheck& target : result.targets) {
    Json usage = Json::array();
    for (const KernelUsage& each : target.usage) {
      usage.push_back(json_of(each));
    }
    targets.push_back({{"name", target.name},
                       {"ok", target.problems.empty()},
                       {"built", target.built},
                       {"problems", json_of(target.problems)},
                       {"notes", json_of(target.notes)},
                       {"usage", usage}});
  }
  return {{"kernels", kernels}, {"targets", targets}};
}

void print_causes(const std::vector<Cause>& causes, std::string_view label) {
  for (const Cause& cause : causes) {
    const std::string line = cause.place.line > 0 ? formatted(":{}", cause.place.line) : "";
    const std::size_t more = cause.more.size();
    print_line(formatted(
        "  {}{}: {}{}{}", cause.place.file, line, label, message_of(cause),
        more == 0 ? "" : formatted(" (and on {} more line{})", more, more == 1 ? "" : "s")));
  }
}

std::string occupancy_text(const KernelUsage& usage) {
  if (!usage.occupancy) {
    return "";
  }
  const auto& [blocks, share, limit] = *usage.occupancy;
  return formatted("{:.0f}%: {} x {} threads{}", 100 * share, blocks, usage.block_threads,
                   share < 1 ? formatted(", limited by {}", limit) : "");
}

void print_usage(const std::vector<KernelUsage>& kernels) {
  std::vector<Strings> rows = {{"  kernel", "registers", "spills", "stack", "shared", "occupancy"}};
  for (const KernelUsage& usage : kernels) {
    if (const std::optional<Resources>& used = usage.resources) {
      rows.push_back({"  " + usage.name, std::to_string(used->registers),
                      formatted("{} B", used->spill_bytes), formatted("{} B", used->stack_bytes),
                      formatted("{} B", used->shared_bytes), occupancy_text(usage)});
    }
  }
  if (rows.size() > 1) {
    print_table(rows);
  }
  for (const KernelUsage& usage : kernels) {
    if (!usage.ptx.empty()) {
      print_line(formatted("\n// {}\n{}", usage.name, usage.ptx));
    }
  }
}

std::string verdict_on(const TargetCheck& target) {
  if (!target.problems.empty()) {
    return painted("does not build", Colour::red);
  }
  if (target.built == 0) {
    return painted("no kernel was compiled", Colour::yellow);
  }
  return painted("builds", Colour::green) +
         formatted(" ({} kernel{})", target.built, target.built == 1 ? "" : "s");
}

void print(const CheckResult& result) {
  for (const auto& [kernel, declaration] : result.kernels) {
    print_line(declaration);
    if (result.is_module && kernel.instances != Strings{kernel.name}) {
      print_line("  " + join(kernel.instances, "\n  "));
    } else if (!kernel.template_parameters.empty()) {
      print_line("  as " +
                 (kernel.instances.empty() ? "no instance" : join(kernel.instances, "; ")));
    }
  }
  print_line("");
  for (const TargetCheck& target : result.targets) {
    print_line(formatted("{}: {}", target.name, verdict_on(target)));
    print_causes(target.problems, "");
    print_causes(target.notes, "note: ");
    print_usage(target.usage);
  }
}

int run_check(const CheckFlags& flags, bool json) {
  Resolver resolver(Settings::from_environment());
  const CheckResult result = check(resolver, builtin_catalog(),
                                   {.ops = {flags.file},
                                    .arch = flags.arch,
                                    .source = flags.source.source(),
                                    .kernels = flags.source.kernels,
                                    .on_progress = show_progress},
                                   flags.usage);
  if (json) {
    print_line(json_text(json_of(result)));
  } else {
    print(result);
  }
  return result.ok ? exit_done : exit_failed;
}

}  // namespace

void add_check_command(CLI::App& app, Invocation& invocation) {
  const auto flags = std::make_shared<CheckFlags>();
  CLI::App& command = *app.add_subcommand(
      "check", "List a source's kernels, which targets they build for, and what they use");
  command
      .add_option("file", flags->file,
                  "A .cu file, a folder that has an op.toml, or a built extension")
      ->type_name("FILE")
      ->required();
  add_arch_flag(command, flags->arch, "The targets");
  flags->source.add_to(command);
  command
      .add_option("--block", flags->usage.block_threads,
                  "Threads in a block, for occupancy (default: its launch bounds, else 256)")
      ->type_name("N")
      ->check(CLI::Range(1, largest_block));
  command
      .add_option("--shared-bytes", flags->usage.dynamic_shared_bytes,
                  "Dynamic shared memory of a block, for occupancy")
      ->type_name("N")
      ->check(CLI::Range(0, 1 << 20));
  command.add_flag("--ptx", flags->usage.with_ptx, "Print each kernel's PTX too");
  add_json_flag(command, invocation);
  command.callback([flags, &invocation] {
    invocation.run = [flags, &invocation] { return run_check(*flags, invocation.json); };
  });
}

}  // namespace opforge::internal
