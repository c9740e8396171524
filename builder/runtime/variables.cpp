#include "builder/runtime/variables.hpp"

#include <utility>

#include "builder/runtime/capture.hpp"
#include "builder/runtime/device_scope.hpp"
#include "support/error.hpp"

namespace opforge::internal {
namespace {

std::string copying(const std::string& name) {
  return formatted("copy the variable '{}'", name);
}

/// Waits on both sides, since other streams would not wait for the copy, nor it for them.
void copy(CUdeviceptr destination, CUdeviceptr source, std::size_t bytes, const std::string& name) {
  const Driver& cuda = driver();
  const std::string action = copying(name);
  cuda.check(cuda.synchronize_context(), action);
  cuda.check(cuda.copy(destination, source, bytes), action);
  cuda.check(cuda.synchronize_context(), action);
}

}  // namespace

void check_fits(const std::string& name, std::size_t size, std::size_t bytes) {
  if (bytes > size) {
    fail(ErrorCode::invalid_argument, "cannot copy {} bytes: the variable '{}' has {}", bytes, name,
         size);
  }
}

void Variables::attach(const std::shared_ptr<LoadedKernel>& kernel) {
  const std::scoped_lock lock(mutex_);
  const DeviceScope scope(kernel->device());
  for (const DeviceVariable& own : kernel->artifact().variables) {
    const std::string& name = own.slot.name;
    const CUdeviceptr address = kernel->address_of(own);
    Variable& variable = variables_[{name, kernel->device()}];
    if (!variable.home) {
      const std::string early = std::exchange(variable.early, "");
      check_fits(name, own.slot.size, early.size());
      if (!early.empty()) {
        copy_outside_capture(address, address_of(early.data()), early.size(), copying(name));
      }
      variable = {
          .home = kernel, .address = address, .size = own.slot.size, .is_written = !early.empty()};
    } else if (own.slot.size != variable.size) {
      fail(ErrorCode::invalid_op, "the variable '{}' has {} bytes in one kernel, and {} in another",
           name, variable.size, own.slot.size);
    } else if (own.is_mutable) {
      kernel->borrow({.own = address, .home = variable.address, .size = variable.size});
    } else {
      if (variable.is_written) {
        copy_outside_capture(address, variable.address, variable.size, copying(name));
      }
      std::erase_if(variable.copies, [](const auto& each) { return each.first.expired(); });
      variable.copies.emplace_back(kernel, address);
    }
  }
}

void Variables::write(const std::string& name, int device, const void* source, std::size_t bytes) {
  const std::scoped_lock lock(mutex_);
  const DeviceScope scope(device);
  Variable& variable = variables_[{name, device}];
  if (!variable.home) {
    variable.early.resize(std::max(variable.early.size(), bytes));
    copy(address_of(variable.early.data()), address_of(source), bytes, name);
    return;
  }
  check_fits(name, variable.size, bytes);
  copy(variable.address, address_of(source), bytes, name);
  variable.is_written = true;
  for (const auto& [weak, address] : variable.copies) {
    if (const auto alive = weak.lock()) {
      copy(address, variable.address, bytes, name);
    }
  }
}

bool Variables::read(const std::string& name, int device, void* destination, std::size_t bytes) {
  const std::scoped_lock lock(mutex_);
  const DeviceScope scope(device);
  const Variable& variable = variables_[{name, device}];
  if (!variable.home && variable.early.size() < bytes) {
    return false;
  }
  check_fits(name, variable.home ? variable.size : bytes, bytes);
  copy(address_of(destination),
       variable.home ? variable.address : address_of(variable.early.data()), bytes, name);
  return true;
}

std::vector<Variables::Region> Variables::copy_into(const LoadedKernel& kernel) {
  const std::scoped_lock lock(mutex_);
  std::vector<Region> writable;
  for (const DeviceVariable& own : kernel.artifact().variables) {
    const Region region{kernel.address_of(own), own.slot.size};
    const Variable& variable = variables_[{own.slot.name, kernel.device()}];
    if (const std::size_t known = variable.home ? variable.size : variable.early.size();
        known > 0) {
      copy_outside_capture(region.address,
                           variable.home ? variable.address : address_of(variable.early.data()),
                           std::min(known, region.size), copying(own.slot.name));
    }
    if (own.is_mutable) {
      writable.push_back(region);
    }
  }
  return writable;
}

}  // namespace opforge::internal
