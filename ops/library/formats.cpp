#include "ops/library/formats.h"

#include "ops/support/text.h"

namespace opcheck {
namespace {

using Packing = Scheme::Packing;

constexpr int64_t kCodesInWord = 8;
constexpr int64_t kGgmlBlock = 32;

// Reads each run of a b elements of the last axis as [a, b], and transposes it.
Expr dealt(Expr x, int64_t a, int64_t b) {
  return reshape(transpose(reshape(x, {element_count(x.shape()) / (a * b), a, b})), x.shape());
}

// Along the last axis. AWQ's order in a word is 0, 2, 4, 6, 1, 3, 5, 7.
Expr packed_words(Expr codes, Packing packing) {
  return bitcast(packing == Packing::kAwq ? dealt(codes, 4, 2) : codes, DType::kI32);
}

Expr unpacked_words(Expr words, Packing packing) {
  const Expr codes = bitcast(words, DType::kU4);
  return packing == Packing::kAwq ? dealt(codes, 2, 4) : codes;
}

}  // namespace

DType Scheme::stored_dtype() const {
  if (packing == Packing::kNone) return codes;
  return packing == Packing::kHalves ? DType::kU8 : DType::kI32;
}

DType Scheme::scale_dtype(DType numbers) const {
  return scale.value_or(is_float(numbers) && byte_size(numbers) == 2 ? numbers : DType::kF32);
}

const std::vector<Scheme>& schemes() {
  using enum DType;
  using enum Scheme::Rule;
  static const std::vector<Scheme> all{
      {"fp8", kF8E4M3, kF32},
      {"fp8_e5m2", kF8E5M2, kF32},
      {"int8", kI8, kF32},
      {"mxfp8", kF8E4M3, kF8E8M0, 32, kMx},
      {"mxfp8_e5m2", kF8E5M2, kF8E8M0, 32, kMx},
      {"mxfp6_e2m3", kF6E2M3, kF8E8M0, 32, kMx},
      {"mxfp6_e3m2", kF6E3M2, kF8E8M0, 32, kMx},
      {"mxfp4", kF4E2M1, kF8E8M0, 32, kMx},
      {"nvfp4", kF4E2M1, kF8E4M3, 16, kNvfp4},
      {"int4", kU4, {}, 128, kRange},
      {"gptq", kU4, {}, 128, kRange, Packing::kGptq},
      {"awq", kU4, {}, 128, kRange, Packing::kAwq},
      {"q8_0", kI8, kF16, kGgmlBlock, kQ8},
      {"q4_0", kU4, kF16, kGgmlBlock, kQ4, Packing::kHalves},
  };
  return all;
}

const Scheme& scheme_named(const std::string& name) {
  return *std::ranges::find(schemes(), name, &Scheme::name);
}

Blocks::Blocks(const Scheme& scheme, Shape shape, const Attribute& block, const std::string& key)
    : scheme_(scheme), shape_(std::move(shape)), block_{1, static_cast<double>(scheme.block)} {
  if (const double* width = std::get_if<double>(&block)) block_[1] = *width;
  if (const auto* both = std::get_if<std::vector<double>>(&block)) block_ = *both;
  const auto is_size = [](double n) {
    return n == -1 || (n >= 1 && n < 0x1p40 && n == std::trunc(n));
  };
  if (block_.size() != 2 || !std::ranges::all_of(block_, is_size)) {
    throw ArgumentError(key, cat(key,
                                 " must be a length, or [rows, columns], with -1 for a whole "
                                 "axis, but is ",
                                 attribute_text(block), "."));
  }
  const auto refuse = [&](const char* needs) {
    return ArgumentError("format", cat(scheme.name, " needs ", needs, ", but the numbers are ",
                                       shape_text(shape_), "."));
  };
  if (shape_.empty()) throw refuse("an axis");
  columns_ = shape_.back();
  rows_ = element_count({shape_.begin(), shape_.end() - 1});
  if (scheme.is_turned() && (shape_.size() != 2 || rows_ % kCodesInWord != 0))
    throw refuse("[N, K] with N a multiple of 8");
  if (scheme.packing == Packing::kGptq && columns_ % kCodesInWord != 0)
    throw refuse("K to be a multiple of 8");
  const bool is_ggml = scheme.rule == Scheme::Rule::kQ8 || scheme.rule == Scheme::Rule::kQ4;
  if (is_ggml && columns_ % kGgmlBlock != 0) throw refuse("rows that are a multiple of 32");
  if ((is_ggml || scheme.has_zeros()) && block_[0] != 1)
    throw ArgumentError(key, cat("a block of ", scheme.name, " lies within one row."));
  const auto side = [](double stated, int64_t whole) {
    return std::max<int64_t>(1, stated < 0 ? whole : std::min(whole, static_cast<int64_t>(stated)));
  };
  height_ = side(block_[0], rows_);
  width_ = side(block_[1], columns_);
  down_ = (rows_ + height_ - 1) / height_;
  across_ = (columns_ + width_ - 1) / width_;
}

Blocks Blocks::of_stored(const Scheme& scheme, const Shape& stored, const Attribute& block,
                         const std::string& key) {
  Shape shape = stored;
  if (scheme.packing == Packing::kHalves && !shape.empty()) shape.back() *= 2;
  if (scheme.packing == Packing::kGptq && shape.size() == 2)
    shape = {stored[1], stored[0] * kCodesInWord};
  if (scheme.packing == Packing::kAwq && shape.size() == 2)
    shape = {stored[1] * kCodesInWord, stored[0]};
  return {scheme, shape, block, key};
}

Shape Blocks::codes_shape() const {
  if (scheme_.packing == Packing::kGptq) return {columns_ / kCodesInWord, rows_};
  if (scheme_.packing == Packing::kAwq) return {columns_, rows_ / kCodesInWord};
  Shape shape = shape_;
  if (scheme_.packing == Packing::kHalves) shape.back() /= 2;
  return shape;
}

Shape Blocks::scale_shape() const {
  if (scheme_.is_turned()) return {across_, down_};
  return block_[0] == 1 ? joined({shape_.begin(), shape_.end() - 1}, {across_})
                        : Shape{down_, across_};
}

Shape Blocks::zeros_shape() const {
  return scheme_.is_turned() ? Shape{across_, down_ / kCodesInWord} : scale_shape();
}

Expr Blocks::tiled(Expr x) const {
  x = reshape(x, {rows_, columns_});
  if (rows_ % height_ != 0) x = pad(x, {0, 0, 1, rows_}, {down_ * height_, columns_});
  if (columns_ % width_ != 0) x = pad(x, {1, 0, 1, columns_}, {x.size(0), across_ * width_});
  return reshape(x, {down_, height_, across_, width_});
}

Expr Blocks::per_element(Expr grid) const {
  const Expr each =
      expand(reshape(grid, {down_, 1, across_, 1}), {down_, height_, across_, width_});
  const Expr whole = reshape(each, {down_ * height_, across_ * width_});
  return reshape(slice(slice(whole, {0, 0, 1, rows_}), {1, 0, 1, columns_}), shape_);
}

// Q4_0 pairs element j of a block with j + 16.
Expr Blocks::stored_codes(Expr codes) const {
  switch (scheme_.packing) {
    case Packing::kNone: break;
    case Packing::kHalves: return bitcast(dealt(codes, 2, kGgmlBlock / 2), DType::kU8);
    case Packing::kGptq: return transpose(packed_words(codes, Packing::kGptq));
    case Packing::kAwq: return packed_words(transpose(codes), Packing::kAwq);
  }
  return codes;
}

Expr Blocks::read_codes(Expr stored) const {
  switch (scheme_.packing) {
    case Packing::kNone: break;
    case Packing::kHalves: return dealt(bitcast(stored, DType::kU4), kGgmlBlock / 2, 2);
    case Packing::kGptq: return unpacked_words(transpose(stored), Packing::kGptq);
    case Packing::kAwq: return transpose(unpacked_words(stored, Packing::kAwq));
  }
  return stored;
}

Expr Blocks::stored_scale(Expr grid) const {
  grid = reshape(grid, {down_, across_});
  return scheme_.is_turned() ? transpose(grid) : reshape(grid, scale_shape());
}

Expr Blocks::read_scale(Expr stored) const {
  return reshape(scheme_.is_turned() ? transpose(stored) : stored, {down_, across_});
}

Expr Blocks::stored_zeros(Expr grid) const {
  return scheme_.is_turned() ? packed_words(stored_scale(grid), scheme_.packing)
                             : stored_scale(grid);
}

Expr Blocks::read_zeros(Expr stored) const {
  return read_scale(scheme_.is_turned() ? unpacked_words(stored, scheme_.packing) : stored);
}

}  // namespace opcheck
