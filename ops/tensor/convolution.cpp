#include "ops/tensor/convolution.h"

#include "ops/tensor/gemm.h"

namespace opcheck {
namespace {

constexpr int64_t kWindowElements = int64_t{1} << 20;  // that are copied at one time
constexpr int64_t kLeastWindows = 256;  // in a product: those of small images are taken together

// The same `count` windows of each of some images in a row, as the matrices [G, C taps, windows].
class Windows {
 public:
  Windows(const std::array<Shape, 3>& shapes, const Convolution& how, int64_t first, int64_t count,
          int64_t images)
      : channels_(shapes[0][1]),
        plane_(element_count(spatial(shapes[0]))),
        taps_(element_count(spatial(shapes[1]))),
        shape_{how.groups, shapes[1][1] * taps_, images * count},
        sources_(taps_ * images * count) {
    const Shape image = spatial(shapes[0]);
    std::vector<Shape> places;
    places.reserve(count);
    for (int64_t i = 0; i < count; ++i)
      places.push_back(coordinates(first + i, spatial(shapes[2])));
    for (int64_t tap = 0; tap < taps_; ++tap) {
      const Shape within = coordinates(tap, spatial(shapes[1]));
      int64_t* row = sources_.data() + (tap * images * count);
      for (int64_t i = 0; i < count; ++i) {
        int64_t& source = row[i];
        for (size_t k = 0; k < image.size() && source >= 0; ++k) {
          const int64_t at =
              (places[i][k] * how.stride[k]) + (within[k] * how.dilation[k]) - how.padding[k];
          source = at >= 0 && at < image[k] ? (source * image[k]) + at : -1;
        }
      }
      for (int64_t i = count; i < images * count; ++i)
        row[i] = row[i - count] < 0 ? -1 : row[i - count] + (channels_ * plane_);
    }
  }

  Values read(const double* image) const {
    Values windows(shape_);
    visit([&](int64_t at, int64_t source) { windows.data()[at] = source < 0 ? 0 : image[source]; });
    return windows;
  }

  void add_to(double* image, const Values& windows) const {
    const Values dense = windows.dense();
    visit([&](int64_t at, int64_t source) {
      if (source >= 0) image[source] += dense.data()[at];
    });
  }

 private:
  // The source is negative in the padding.
  template <class Visit>
  void visit(const Visit& each) const {
    const int64_t size = std::ssize(sources_);
    parallel_for(channels_, detail::kThreadGrain / size, [&](int64_t begin, int64_t end) {
      for (int64_t channel = begin; channel < end; ++channel) {
        for (int64_t i = 0; i < size; ++i)
          each((channel * size) + i, sources_[i] < 0 ? -1 : (channel * plane_) + sources_[i]);
      }
    });
  }

  int64_t channels_;
  int64_t plane_;
  int64_t taps_;
  Shape shape_;
  Shape sources_;  // [taps, windows]: offsets from the first image's first channel
};

}  // namespace

Values convolved(const Values& a, const Values& b, const Shape& shape, const Convolution& how) {
  Values total = Values::constant(shape, 0).copy();
  if (a.size() == 0 || b.size() == 0 || total.size() == 0) return total;
  auto [image, filter, result] = how.parts(a.dense(), b.dense(), total);
  const std::array shapes{image.shape(), filter.shape(), result.shape()};
  const int64_t batch = shapes[0][0];
  const int64_t outputs = shapes[1][0];
  const int64_t places = element_count(spatial(shapes[2]));
  filter = filter.reshaped({how.groups, outputs / how.groups, filter.size() / outputs});
  result = result.reshaped({batch, outputs, places});
  const Shape turned{0, 2, 1};
  const int64_t step = std::max<int64_t>(64, kWindowElements / how.groups / filter.shape()[2]);
  const int64_t together = std::max<int64_t>(1, std::min(step, kLeastWindows) / places);
  for (int64_t first = 0; first < places; first += step) {
    const int64_t count = std::min(step, places - first);
    std::optional<Windows> windows;
    for (int64_t n = 0; n < batch; n += together) {
      const int64_t images = std::min(together, batch - n);
      if (!windows || images < together) windows.emplace(shapes, how, first, count, images);
      double* pixels = image.data() + (n * (image.size() / batch));
      Values part = result.sliced({0, n, 1, images}).sliced({2, first, 1, count});
      const auto stacked = [&] {
        return part.permuted({1, 0, 2}).reshaped(
            {how.groups, outputs / how.groups, images * count});
      };
      if (how.wanted == Convolution::kImage) {
        windows->add_to(pixels, gemm(filter.permuted(turned), stacked()));
      } else if (how.wanted == Convolution::kFilter) {
        const Values more = gemm(stacked(), windows->read(pixels).permuted(turned)).dense();
        for (int64_t i = 0; i < total.size(); ++i) total.data()[i] += more.data()[i];
      } else {
        const Values rows = gemm(filter, windows->read(pixels)).dense();
        for (int64_t row = 0; row < outputs; ++row) {
          for (int64_t i = 0; i < images; ++i)
            std::copy_n(rows.data() + (((row * images) + i) * count), count,
                        part.data() + (((i * outputs) + row) * places));
        }
      }
    }
  }
  return total;
}

}  // namespace opcheck
