#include "ops/attention/tensor_maps.hpp"

#include <array>
#include <climits>
#include <numeric>

#include "builder/runtime/session.hpp"
#include "ops/host/checks.hpp"

namespace opforge::internal {
namespace {

/// So many times this stride is 2^64.
constexpr int ragged_extent = 1 << 30;
constexpr cuuint64_t wrapping_stride = cuuint64_t{1} << 34;

/// The copy engine takes some strips of one panel at a time; see ops/device/shared_tile.cuh.
attention::MapAxes describe(attention::TensorMap& map, const attention::Matrix& matrix,
                            Planes planes, int box_strips) {
  if (matrix.data == nullptr || planes.tokens == 0) {
    return {};
  }
  const auto stride = [](std::int64_t extent, long long elements) -> cuuint64_t {
    return extent > 1 ? 2 * elements : 16;
  };
  const cuuint64_t token = stride(planes.tokens, matrix.row_stride);
  attention::MapAxes axes{.token_extent = static_cast<int>(planes.tokens), .batch_step = 1};
  cuuint64_t offset = stride(planes.batch, matrix.batch_stride);
  cuuint64_t offsets = planes.batch;
  if (planes.is_ragged) {
    const cuuint64_t batch = planes.batch > 1 ? offset : 0;
    offset = std::gcd(token, batch);
    const auto steps = [&](cuuint64_t bytes) { return offset == 0 ? 1 : bytes / offset; };
    offsets = (planes.batch - 1) * steps(batch) + planes.tokens * steps(token) + 1;
    if (offsets > INT_MAX) {
      Checks("sparse_attn")
          .refuse(
              "in so large a cache, the stride of the slots or pages must be a multiple of the "
              "tokens' stride");
    }
    axes = {ragged_extent, static_cast<int>(steps(batch)), static_cast<int>(steps(token)),
            ragged_extent};
  }
  const std::array extents = {
      static_cast<cuuint64_t>(matrix.size), static_cast<cuuint64_t>(axes.token_extent),
      static_cast<cuuint64_t>(planes.heads), offsets, static_cast<cuuint64_t>(axes.rewind) + 1};
  const std::array strides = {token, stride(planes.heads, matrix.head_stride), offset,
                              planes.is_ragged ? wrapping_stride - token % wrapping_stride : 16};
  const std::array<cuuint32_t, 5> box = {
      64, static_cast<cuuint32_t>(box_strips * attention::strip_size), 1, 1, 1};
  constexpr std::array<cuuint32_t, 5> every_element = {1, 1, 1, 1, 1};
  driver().check(
      driver().encode_tensor_map(
          reinterpret_cast<CUtensorMap*>(&map), CU_TENSOR_MAP_DATA_TYPE_UINT16, extents.size(),
          matrix.data, extents.data(), strides.data(), box.data(), every_element.data(),
          CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
          CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
      "describe a tensor to the GPU");
  return axes;
}

}  // namespace

void add_tensor_maps(attention::Arguments& arguments, Planes of_rows, Planes of_columns) {
  const int box = arguments.box_strips;
  // Ragged rows have a batch of 1, so their axes do not depend on their strides.
  arguments.row_axes = describe(arguments.row_maps[0], arguments.rows[0], of_rows, box);
  describe(arguments.row_maps[1], arguments.rows[1], of_rows, box);
  describe(arguments.output_map, arguments.output, of_rows, box);
  for (std::size_t index = 0; index < 2; ++index) {
    describe(arguments.result_maps[index], arguments.results[index], of_rows, box);
    arguments.column_axes[index] =
        describe(arguments.column_maps[index], arguments.columns[index], of_columns, box);
  }
}

}  // namespace opforge::internal
