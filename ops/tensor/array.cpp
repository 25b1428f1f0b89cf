#include "ops/tensor/array.h"

#include <bit>

#include "ops/tensor/memory.h"

namespace opcheck {
namespace {

template <class T>
std::shared_ptr<T> allocate(int64_t count) {
  return std::static_pointer_cast<T>(aligned_block(count * sizeof(T)));
}

template <class Stored, class T>
const T* read_strided(const Stored* line, const Shape& shape, const Shape& strides,
                      int64_t position, int64_t count, T* spare) {
  const int inner = std::bit_width(long_axes(shape)) - 1;
  if (inner < 0) return &(*spare = *line);
  const int64_t stride = strides[inner];
  std::array<int64_t, kMaxRank> index;
  for (int i = inner; i >= 0; --i) {
    index[i] = position % shape[i];
    position /= shape[i];
    line += i < inner ? index[i] * strides[i] : 0;
  }
  if constexpr (std::is_same_v<Stored, T>) {
    if (stride == 1 && index[inner] + count <= shape[inner]) return line + index[inner];
  }
  for (int64_t done = 0; done < count;) {
    const int64_t run = std::min(count - done, shape[inner] - index[inner]);
    const Stored* from = line + (index[inner] * stride);
    if (stride == 0) {
      std::fill_n(spare + done, run, *from);
    } else if (stride == 1) {
      std::copy_n(from, run, spare + done);
    } else {
      for (int64_t i = 0; i < run; ++i) spare[done + i] = from[i * stride];
    }
    done += run;
    index[inner] = 0;
    for (int i = inner - 1; i >= 0 && done < count; --i) {
      if (++index[i] < shape[i]) {
        line += strides[i];
        break;
      }
      line -= (shape[i] - 1) * strides[i];
      index[i] = 0;
    }
  }
  return spare;
}

}  // namespace

template <class T>
Array<T>::Array(const Shape& shape)
    : first_(allocate<T>(element_count(shape))),
      shape_(shape),
      strides_(dense_strides(shape)),
      size_(element_count(shape)) {}

template <class T>
Array<T>::Array(const Shape& shape, const std::vector<T>& elements) : Array(shape) {
  ensure(std::ssize(elements) == size_, "Array: wrong number of elements");
  std::ranges::copy(elements, data());
}

template <class T>
Array<T> Array<T>::constant(const Shape& shape, T value) {
  Array scalar{Shape{}};
  *scalar.data() = value;
  return scalar.view(shape, Shape(shape.size()));
}

template <class T>
Array<T> Array<T>::borrowed(T* first, const Shape& shape) {
  Array memory;
  memory.first_ = {std::shared_ptr<T>(), first};
  return memory.view(shape, dense_strides(shape));
}

template <class T>
Array<T> Array<T>::compact(const Array<float>& elements) {
  Array memory;
  memory.floats_ = elements.first_;
  return memory.view(elements.shape(), elements.strides());
}

template <class T>
Array<float> Array<T>::floats() const {
  Array<float> memory;
  memory.first_ = floats_;
  return memory.view(shape(), strides());
}

template <class T>
Array<T> Array<T>::view(const Shape& shape, const Shape& strides, int64_t offset) const {
  Array result;
  result.size_ = element_count(shape);
  if (result.size_ == 0) offset = 0;
  if (floats_) {
    result.floats_ = {floats_, floats_.get() + offset};
    result.dense_ = false;
  } else {
    result.first_ = {first_, first_.get() + offset};
  }
  int64_t stride = 1;
  for (size_t i = shape.size(); i-- > 0 && result.size_ > 0;) {
    result.dense_ = result.dense_ && (shape[i] == 1 || strides[i] == stride);
    stride *= shape[i];
  }
  result.shape_ = shape;
  result.strides_ = strides;
  return result;
}

template <class T>
Axes Array<T>::repeated_axes() const {
  Axes axes = 0;
  for (size_t i = 0; i < shape_.size() && !dense_; ++i) {
    axes |= shape_[i] > 1 && strides_[i] == 0 ? axis_bit(i) : 0;
  }
  return axes;
}

template <class T>
T Array<T>::operator[](int64_t position) const {
  T spare{};
  return *read(position, 1, &spare);
}

template <class T>
const T* Array<T>::read(int64_t position, int64_t count, T* spare) const {
  if (dense_) return data() + position;
  if (floats_) return read_strided(floats_.get(), shape_, strides_, position, count, spare);
  return read_strided(data(), shape_, strides_, position, count, spare);
}

template <class T>
Array<T> Array<T>::copy() const {
  const auto block = [](T* out, int64_t, int64_t count, const T* in) {
    std::copy_n(in, count, out);
  };
  return detail::fill_blocks<T>(detail::kThreadGrain, block, *this);
}

template <class T>
Array<T> Array<T>::dense() const {
  return dense_ ? *this : copy();
}

template <class T>
Array<T> Array<T>::widened() const {
  if (!floats_) return *this;
  Shape order = identity_order(shape_.size());
  std::ranges::stable_sort(order, std::greater(), [&](int64_t i) { return std::abs(strides_[i]); });
  return front(repeated_axes())
      .permuted(order)
      .copy()
      .permuted(inverse_order(order))
      .expanded(shape_);
}

template <class T>
Array<T> Array<T>::reshaped(const Shape& shape) const {
  if (shape == shape_) return *this;
  ensure(element_count(shape) == size_, "reshaped: sizes differ");
  if (!dense_) {
    if (auto strides = reshaped_strides(shape_, strides_, shape)) return view(shape, *strides);
  }
  return dense().view(shape, dense_strides(shape));
}

template <class T>
Array<T> Array<T>::permuted(const Shape& order) const {
  if (std::ranges::is_sorted(order)) return *this;
  return view(reordered(shape_, order), reordered(strides_, order));
}

template <class T>
Array<T> Array<T>::expanded(const Shape& shape) const {
  if (shape == shape_) return *this;
  return view(shape, expanded_strides(shape_, strides_, shape));
}

template <class T>
Array<T> Array<T>::sliced(const Slice& slice) const {
  Shape shape = shape_;
  Shape strides = strides_;
  shape[slice.axis] = slice.count;
  strides[slice.axis] *= slice.step;
  return view(shape, strides, slice.start * strides_[slice.axis]);
}

template <class T>
Array<T> Array<T>::reversed() const {
  if (!*this || size_ == 0) return *this;
  Array result = *this;
  for (int64_t axis = 0; axis < std::ssize(shape_); ++axis)
    result = result.sliced({axis, shape_[axis] - 1, -1, shape_[axis]});
  return result;
}

template <class T>
Array<T> Array<T>::front(Axes axes) const {
  return axes == 0 ? *this : view(collapsed(shape_, axes), strides_);
}

template class Array<float>;
template class Array<double>;

}  // namespace opcheck
