#include "ops/rotary/launcher.hpp"

#include <algorithm>
#include <bit>
#include <limits>

#include "ops/host/checks.hpp"
#include "ops/rotary/arguments.hpp"
#include "support/pieces.hpp"

namespace opforge::internal {
namespace {

constexpr Checks checks("rotary");
constexpr std::int64_t vector_size = 8;
constexpr std::int64_t most_rows = std::numeric_limits<int>::max();

/// Returns the number of rows.
std::int64_t check_sizes(const RotarySettings& settings, const RotaryTables& tables,
                         const RotaryHeads& q, const RotaryHeads& k) {
  checks.dtype({"dtype"}, settings.dtype);
  checks.between("batch", settings.batch, 0, most_rows);
  checks.between("length", settings.length, 0, most_rows);
  checks.between("q.heads", q.heads, 0, most_rows);
  checks.between("k.heads", k.heads, 0, most_rows);
  checks.between("head_size", settings.head_size, 2, std::int64_t{1} << 22);
  checks.between("the number of rotated elements", settings.rotated, 2, settings.head_size);
  if (settings.rotated % 2 != 0) {
    checks.refuse("the number of rotated elements is {}, and must be even", settings.rotated);
  }
  if (tables.columns != settings.rotated && tables.columns != settings.rotated / 2) {
    checks.refuse("the tables have {} columns, and must have {} or {}", tables.columns,
                  settings.rotated, settings.rotated / 2);
  }
  const std::int64_t tokens = settings.batch * settings.length;
  checks.between("the number of tokens", tokens, 0,
                 most_rows / std::max<std::int64_t>(q.heads + k.heads, 1));
  return tokens * (q.heads + k.heads);
}

bool is_whole(const void* data, std::initializer_list<std::int64_t> counts) {
  return std::bit_cast<std::uintptr_t>(data) % 16 == 0 &&
         std::ranges::all_of(counts, [](std::int64_t count) { return count % vector_size == 0; });
}

}  // namespace

void RotaryLauncher::rotate(const RotarySettings& settings, const RotaryTables& tables,
                            const RotaryHeads& q, const RotaryHeads& k, bool is_backward) const {
  const std::int64_t rows = check_sizes(settings, tables, q, k);
  if (rows == 0) {
    return;
  }
  const std::int64_t pairs = settings.rotated / 2;
  Placement placement(settings.device);
  const std::size_t table_bytes = element_size(tables.fp32 ? DType::fp32 : settings.dtype);
  checks.memory(placement, {"cos"}, tables.cos, table_bytes, true);
  checks.memory(placement, {"sin"}, tables.sin, table_bytes, true);
  bool all_whole = is_whole(tables.cos, {tables.batch_stride, tables.token_stride}) &&
                   is_whole(tables.sin, {pairs, settings.head_size});
  const auto checked = [&](const char* name, const HeadTensor& tensor, std::int64_t heads) {
    checks.memory(placement, {name}, tensor.data, element_size(settings.dtype), heads > 0);
    all_whole &=
        is_whole(tensor.data, {tensor.batch_stride, tensor.head_stride, tensor.token_stride});
    return rotary::Heads{tensor.data, tensor.batch_stride, tensor.head_stride, tensor.token_stride};
  };
  rotary::Arguments arguments{.q = checked("q.input", q.input, q.heads),
                              .k = checked("k.input", k.input, k.heads),
                              .rotated_q = checked("q.output", q.output, q.heads),
                              .rotated_k = checked("k.output", k.output, k.heads),
                              .cos = tables.cos,
                              .sin = tables.sin,
                              .table_batch_stride = tables.batch_stride,
                              .table_token_stride = tables.token_stride,
                              .length = static_cast<unsigned>(settings.length),
                              .q_heads = static_cast<int>(q.heads),
                              .k_heads = static_cast<int>(k.heads),
                              .head_size = static_cast<int>(settings.head_size),
                              .pairs = static_cast<int>(pairs),
                              .has_column_per_pair = tables.columns == pairs,
                              .fp32_tables = tables.fp32,
                              .is_backward = is_backward};
  const int together = rotary::heads_together(element_size(settings.dtype), all_whole);
  arguments.query_groups = static_cast<unsigned>(pieces(q.heads, together));
  arguments.token_groups =
      arguments.query_groups + static_cast<unsigned>(pieces(k.heads, together));
  arguments.groups =
      static_cast<unsigned>(settings.batch * settings.length * arguments.token_groups);
  const int device = placement.device(settings.stream);
  const DeviceScope scope(device);
  const std::int64_t per_row = pieces(settings.head_size, 2 * vector_size);
  const std::int64_t across = std::min<std::int64_t>(per_row, rotary::block_threads);
  const std::int64_t down = rotary::block_threads / across;
  (settings.interleaved ? interleaved_ : halves_)
      .on(device, settings.dtype, all_whole)
      .launch({.grid = {pieces(arguments.groups, down), pieces(per_row, across)},
               .block = {across, down},
               .stream = settings.stream},
              arguments);
}

}  // namespace opforge::internal
