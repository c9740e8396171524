#include "python/functions/dry_framework.hpp"

namespace opforge::python {

using internal::Size;
using internal::View;

View DryFramework::view_of(nb::handle tensor, const char* /*name*/) {
  const nb::object shape = tensor.attr("shape");
  const std::span sizes = internal::room_for<Size>(nb::len(shape), *this);
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    sizes[axis] = size_of(nb::object(shape[axis]));
  }
  return {.handle = tensor.ptr(),
          .sizes = sizes,
          .element = element_of(nb::object(tensor.attr("dtype"))),
          .device = place_of(tensor)};
}

View DryFramework::allocate(internal::Sizes sizes, Element element, const View& like,
                            bool /*zeroed*/) {
  nb::list shape;
  for (const Size& size : sizes) {
    shape.append(number_of(size));
  }
  const nb::handle tensor = keep(
      object_of(like.handle).attr("new_empty")(shape, nb::arg("dtype") = torch_dtype(element)));
  return {.handle = tensor.ptr(), .sizes = sizes, .element = element, .device = like.device};
}

Size DryFramework::size_of(nb::handle number) {
  if (nb::isinstance<nb::int_>(number)) {
    return nb::cast<std::int64_t>(number);
  }
  return Size(symbols_.emplace_back(*this, nb::borrow(number)));
}

nb::object DryFramework::number_of(Size size) {
  return size.symbol() == nullptr ? nb::int_(size.value())
                                  : dynamic_cast<const SymInt&>(*size.symbol()).object;
}

Size DryFramework::SymInt::apply(Operation operation, Size left, Size right) const {
  // In the order of Operation.
  static constexpr std::array names = {"add", "mul", "floordiv", "mod", "eq"};
  const nb::object result =
      nb::module_::import_("operator")
          .attr(names.at(static_cast<std::size_t>(operation)))(number_of(left), number_of(right));
  if (operation == Operation::equal) {
    // Asking for the truth of a SymBool is what adds the guard.
    return nb::cast<bool>(nb::bool_(result)) ? 1 : 0;
  }
  return owner->size_of(result);
}

std::int64_t DryFramework::SymInt::fix() const {
  return nb::cast<std::int64_t>(nb::int_(object));
}

}  // namespace opforge::python
