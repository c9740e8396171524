#pragma once

#include "ops/call/call.hpp"
#include "ops/sparse_attn/block_launcher.hpp"

// The functions of DeepSpeed's unfused steps. Each takes its layout by key.

namespace opforge::internal {

/// The layout's blocks of `a @ b`.
struct SparseOfProduct {
  In<"a: T[batch heads rows depth] strided"> a;
  In<"b: T[batch heads depth columns] strided"> b;
  Text<"layout"> key;
  Out<"result: T[...]"> result;

  void run(Call& call) const;
};

/// `sparse @ dense`.
struct ProductWithSparse {
  In<"sparse: T[batch kept block block] strided"> sparse;
  In<"dense: T[batch heads depth width] strided"> dense;
  Text<"layout"> key;
  Flag<"transposes_sparse"> transposes_sparse;
  Flag<"transposes_result"> transposes_result;
  Out<"result: T[...]"> result;

  void run(Call& call) const;
};

/// Of `scale * x` plus three dense terms, which broadcast, over each row's kept blocks.
struct SparseSoftmax {
  In<"x: T[batch kept block block] unaligned"> x;
  In<"first?: T[...] strided"> first;
  In<"second?: T[...] strided"> second;
  In<"third?: T[...] strided"> third;
  Text<"layout"> key;
  Real<"scale"> scale;
  Out<"result: T[batch kept block block]"> result;

  void run(Call& call) const;
};

struct SparseSoftmaxBackward {
  In<"result: T[batch kept block block] unaligned"> result;
  In<"of_result: T[batch kept block block] unaligned"> of_result;
  Text<"layout"> key;
  Real<"scale"> scale;
  Out<"of_x: T[batch kept block block]"> of_x;

  void run(Call& call) const;
};

}  // namespace opforge::internal
