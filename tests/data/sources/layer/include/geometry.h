#ifndef LAYER_GEOMETRY_H_
#define LAYER_GEOMETRY_H_

#include <cstdint>
#include <glog/logging.h>
#include <ostream>
#include <vector>

#ifdef __CUDACC__
#define HD __host__ __device__
#else
#define HD
#endif

namespace geo {
inline namespace v2 {

struct Shape {
  int32_t rows, cols;

  HD int64_t size() const;
  std::vector<int> AsVector() const { return {rows, cols}; }
  friend std::ostream& operator<<(std::ostream& out, const Shape& s) { return out << s.rows; }
};

HD inline int64_t Shape::size() const { return int64_t{rows} * cols; }

template <typename T>
class View {
 public:
  View() = default;
  explicit View(std::vector<T>& v) : data(v.data()), shape{1, static_cast<int32_t>(v.size())} {
    CHECK(!v.empty()) << "empty";
  }
  HD T& operator()(int row, int col) const { return data[row * shape.cols + col]; }

  T* data;
  Shape shape;
};

HD inline float2 operator+(float2 a, float2 b) { return make_float2(a.x + b.x, a.y + b.y); }

}  // namespace v2
}  // namespace geo
#endif
