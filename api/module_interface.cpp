// How a built extension calls opforge. Modules are stored, so this function never changes, and a
// new need gets a function with a new number.

#include "builder/runtime/extension_module.hpp"
#include "opforge/builder.hpp"

/// `contents` is the module's section `.opforge`. Gives the kernel's CUkernel, or the variable's
/// address and size. Returns null, or else a message that lasts until the thread's next call.
// NOLINTNEXTLINE(misc-use-internal-linkage)
extern "C" OPFORGE_API const char* opforge_module_find_1(const void* contents, std::uint64_t size,
                                                         const char* unit, const char* symbol,
                                                         int device, void** found,
                                                         std::uint64_t* bytes) {
  using opforge::internal::ExtensionModule;
  using opforge::internal::Resolver;
  thread_local std::string message;
  try {
    // Never destroyed: CUDA may end first.
    static auto* const resolver = new Resolver(opforge::internal::Settings::from_environment());
    static auto* const modules =
        new opforge::internal::Memo<const void*, std::shared_ptr<ExtensionModule>>;
    const auto module = modules->get(contents, [&] {
      return std::make_shared<ExtensionModule>(
          *resolver, std::string_view(static_cast<const char*>(contents), size));
    });
    const ExtensionModule::Found result = module->find(unit, symbol, device);
    *found = result.value;
    *bytes = result.bytes;
    return nullptr;
  } catch (const std::exception& error) {
    message = error.what();
  }
  return message.c_str();
}
