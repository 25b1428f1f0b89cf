// quantize, dequantize and the product of quantised tensors, in every format of formats.h.
#include "ops/library/library.h"
#include "ops/library/program.h"
#include "ops/library/quantisers.h"
#include "ops/support/text.h"
#include "ops/tensor/storage.h"

namespace opcheck {
namespace {

using Rule = Scheme::Rule;

// The inputs that hold one quantised tensor, and the attributes that say how.
struct Stored {
  std::string codes;
  std::string prefix;  // of "scale", "zeros" and "tensor_scale"
  std::string format = "format";
  std::string block = "block";

  const Scheme& scheme(const Attributes& attributes) const {
    return scheme_named(attribute_text(attributes.at(format)));
  }
  Blocks blocks(const Attributes& attributes, const Shape& stored) const {
    return Blocks::of_stored(scheme(attributes), stored, attributes.at(block), block);
  }
};

Stored lone_tensor() { return {"codes", ""}; }
Stored weights() { return {"w", "w_"}; }
Stored activations() { return {"x", "x_", "x_format", "x_block"}; }

bool is_null(const Attribute& value) { return std::holds_alternative<std::monostate>(value); }

// A scale for each row may be a vector, and that of a tensor a scalar.
Expr scale_input(const Arguments& in, const std::string& name, const Shape& shape) {
  const std::optional<Expr> scale = in.optional(name);
  if (!scale) throw ArgumentError(name, cat(name, " is missing."));
  const bool is_vector = std::popcount(long_axes(shape)) <= 1 && scale->rank() <= 1;
  if (!is_vector || element_count(scale->shape()) != element_count(shape))
    require_shape(in, name, shape, "one for each block");
  return reshape(*scale, shape);
}

std::optional<Expr> tensor_scale_input(const Arguments& in, const std::string& name,
                                       const Scheme& scheme) {
  if (!in.optional(name)) return std::nullopt;
  if (scheme.rule != Rule::kNvfp4) throw ArgumentError(name, cat("only nvfp4 takes ", name, "."));
  return scale_input(in, name, {});
}

Expr codes_input(const Arguments& in, const std::string& name, const Scheme& scheme) {
  if (!in.optional(name)) throw ArgumentError(name, cat(scheme.name, " needs ", name, "."));
  const DType dtype = in[name].node().dtype;
  // In a definition, a rounding has the dtype of what it rounds.
  if (dtype == scheme.stored_dtype() || !in[name].node().is("input")) return in[name];
  throw ArgumentError(name,
                      cat(name, " must be ", dtype_name(scheme.stored_dtype()), " in the format ",
                          scheme.name, ", but is ", dtype_name(dtype), "."));
}

Expr numbers_of(const Arguments& in, const Stored& stored) {
  const Blocks blocks = stored.blocks(in.attributes, in[stored.codes].shape());
  const Scheme& scheme = blocks.scheme();
  Quantised tensor{
      .codes = blocks.read_codes(codes_input(in, stored.codes, scheme)),
      .scale = blocks.read_scale(scale_input(in, stored.prefix + "scale", blocks.scale_shape())),
      .tensor_scale = tensor_scale_input(in, stored.prefix + "tensor_scale", scheme)};
  const std::string zeros = stored.prefix + "zeros";
  if (scheme.has_zeros()) {
    require_shape(in, zeros, blocks.zeros_shape(), "one zero point for each block");
    tensor.zeros = blocks.read_zeros(codes_input(in, zeros, scheme));
  } else if (in.optional(zeros)) {
    throw ArgumentError(zeros, cat(scheme.name, " has no zero points."));
  }
  return dequantise(blocks, tensor, in.attributes);
}

std::vector<Expr> define_quantize(const Arguments& in) {
  const Scheme& scheme = lone_tensor().scheme(in.attributes);
  const Blocks blocks(scheme, in["x"].shape(), in.attributes.at("block"), "block");
  std::optional<Expr> given;
  if (in.optional("given_scale")) {
    if (scheme.has_zeros() || scheme.rule == Rule::kQ4)
      throw ArgumentError("given_scale", cat(scheme.name, " works out its own scales."));
    given = blocks.read_scale(scale_input(in, "given_scale", blocks.scale_shape()));
  }
  const Quantised tensor =
      quantise(blocks, in["x"], in, given, tensor_scale_input(in, "tensor_scale", scheme));
  std::vector<Expr> results{blocks.stored_codes(tensor.codes)};
  if (!given) results.push_back(blocks.stored_scale(tensor.scale));
  if (tensor.zeros) results.push_back(blocks.stored_zeros(*tensor.zeros));
  return results;
}

// Each format has its usual partner.
Attributes with_activations(Attributes attributes) {
  const Scheme& scheme = weights().scheme(attributes);
  const bool is_ggml = scheme.rule == Rule::kQ8 || scheme.rule == Rule::kQ4;
  if (is_null(attributes["activations"]))
    attributes["activations"] = scheme.has_zeros() ? "float" : (is_ggml ? "dynamic" : "codes");
  if (is_null(attributes["x_format"]))
    attributes["x_format"] = scheme.has_zeros() ? "int8" : (is_ggml ? "q8_0" : scheme.name);
  const auto* both = std::get_if<std::vector<double>>(&attributes["block"]);
  if (is_null(attributes["x_block"]) && attributes["x_format"] == attributes["format"]) {
    const bool is_tile = both != nullptr && both->size() == 2 && both->front() > 0;
    attributes["x_block"] = is_tile ? Attribute(both->back()) : attributes["block"];
  }
  return attributes;
}

Expr activations_of(const Arguments& in) {
  const std::string how = in.word("activations");
  for (const char* name : {"x_scale", "x_tensor_scale"}) {
    if (how == "float" && in.optional(name))
      throw ArgumentError(name, cat(R"(with "activations": "float" there is no )", name, "."));
  }
  if (how != "dynamic") return how == "float" ? in["x"] : numbers_of(in, activations());
  const Blocks blocks(activations().scheme(in.attributes), in["x"].shape(),
                      in.attributes.at("x_block"), "x_block");
  std::optional<Expr> given;
  if (in.optional("x_scale"))
    given = blocks.read_scale(scale_input(in, "x_scale", blocks.scale_shape()));
  const Quantised tensor = quantise(blocks, in["x"], in, given,
                                    tensor_scale_input(in, "x_tensor_scale", blocks.scheme()));
  return straight_through(in["x"], dequantise(blocks, tensor, in.attributes));
}

// out = x w^T + bias, on the numbers that the codes stand for.
std::vector<Expr> define_scaled_matmul(const Arguments& in) {
  const Expr w = numbers_of(in, weights());
  const Expr x = activations_of(in);
  if (w.rank() != 2 || x.rank() == 0 || x.size(-1) != w.size(1)) {
    throw ArgumentError("w", cat("x must be [..., K] and w must stand for [N, K], but they are ",
                                 shape_text(x.shape()), " and ", shape_text(w.shape()), "."));
  }
  require_shape(in, "bias", {w.size(0)}, "one for each row of w");
  const Shape leading(x.shape().begin(), x.shape().end() - 1);
  const Expr rows = reshape(x, {element_count(leading), w.size(1)});
  const Expr out = reshape(matmul(rows, transpose(w)), joined(leading, {w.size(0)}));
  return {in.optional("bias") ? out + in["bias"] : out};
}

void complete_block(Arguments& in, const Stored& stored) {
  in.attributes[stored.block] =
      Blocks(stored.scheme(in.attributes), {8, 32}, in.attributes.at(stored.block), stored.block)
          .block();
}

void complete_lone(Arguments& in) {
  complete_block(in, lone_tensor());
  in.attributes["zero_offset"] = zero_offset_of(lone_tensor().scheme(in.attributes), in.attributes);
}

void complete_product(Arguments& in) {
  in.attributes = with_activations(in.attributes);
  complete_lone(in);
  complete_block(in, activations());
  const Scheme& scheme = activations().scheme(in.attributes);
  if (scheme.has_zeros() || scheme.packing != Scheme::Packing::kNone)
    throw ArgumentError("x_format", cat(scheme.name, " is a format for weights only."));
}

const Shape* shape_in(const Signature& signature, const std::string& name) {
  const auto found = std::ranges::find(signature.inputs, name, &InputSignature::input);
  return found != signature.inputs.end() ? &found->shape : nullptr;
}

InputForm form_in(const Stored& stored, const std::string& name, const Signature& before,
                  const Attributes& attributes) {
  const Scheme& scheme = stored.scheme(attributes);
  if (name == stored.codes) return {scheme.stored_dtype()};
  if (name == stored.prefix + "tensor_scale") return {DType::kF32, Shape{}};
  const Shape* codes = shape_in(before, stored.codes);
  if (codes == nullptr) return {};
  const Blocks blocks = stored.blocks(attributes, *codes);
  if (name == stored.prefix + "zeros")
    return {scheme.stored_dtype(), blocks.zeros_shape(), scheme.has_zeros()};
  return {scheme.scale_dtype(before.dtype), blocks.scale_shape(), true};
}

InputForm settle_quantize(const std::string& name, const Signature& before,
                          const Shape* /*shape*/) {
  const Shape* x = shape_in(before, "x");
  if (x == nullptr) return {};
  if (name == "tensor_scale") return {DType::kF32, Shape{}};
  const Scheme& scheme = lone_tensor().scheme(before.attributes);
  return {scheme.scale_dtype(before.dtype),
          Blocks(scheme, *x, before.attributes.at("block"), "block").scale_shape()};
}

InputForm settle_product(const std::string& name, const Signature& before, const Shape* shape) {
  const Attributes attributes = with_activations(before.attributes);
  const bool has_codes = attribute_text(attributes.at("activations")) == "codes";
  if (name.starts_with('x')) {
    if (name == "x" && !has_codes) return {};
    InputForm form = form_in(activations(), name, before, attributes);
    form.is_needed = form.is_needed && has_codes;
    return form;
  }
  const Shape* x = shape_in(before, "x");
  const Shape* w = name == "w" ? shape : shape_in(before, "w");
  if (w == nullptr || w->size() != 2 || x == nullptr || x->empty())
    return name == "bias" ? InputForm{} : form_in(weights(), name, before, attributes);
  const Scheme& scheme = weights().scheme(attributes);
  const int64_t rows =
      scheme.packing == Scheme::Packing::kAwq ? 8 * w->back() : (*w)[scheme.is_turned() ? 1 : 0];
  if (name == "bias") return {.shape = Shape{rows}};
  InputForm form = form_in(weights(), name, before, attributes);
  if (name == "w")
    form.shape = Blocks(scheme, {rows, x->back()}, attributes.at("block"), "block").codes_shape();
  return form;
}

std::optional<Fill> fill_quantised(const std::string& name, const Arguments& in) {
  const DType dtype = in[name].node().dtype;
  if (dtype == DType::kI32) return Fill{Fill::Kind::kIntegers, -0x1p31, 0x1p31 - 1};
  // A symmetric quantiser never gives -128, and ggml's kernels count on that.
  if (dtype == DType::kI8) return Fill{Fill::Kind::kIntegers, -127, 127};
  if (name.ends_with("tensor_scale")) return Fill{Fill::Kind::kUniform, 0.1, 0.4};
  const bool divides =
      name == "given_scale" || (name == "x_scale" && in.word("activations") != "codes");
  if (!divides) return std::nullopt;
  // Some elements saturate.
  const Scheme& scheme = (name == "x_scale" ? activations() : lone_tensor()).scheme(in.attributes);
  const double step = 1 / Quantiser{scheme.codes}.largest();
  return Fill{Fill::Kind::kUniform, step, 4 * step};
}

// Kernels differ on whether a zero point wraps once its offset is added, so none does.
Values conform_zeros(const std::string& name, const Values& values, const Arguments& in) {
  const double offset = in.number("zero_offset");
  if (!name.ends_with("zeros") || offset == 0) return values;
  const DType dtype = in[name].node().dtype;
  const Values codes =
      reinterpreted(values, dtype, DType::kU4, {values.size() * bit_size(dtype) / 4});
  return reinterpreted(
      map([=](double z) { return z + offset > 15 || z + offset < 0 ? 7 : z; }, codes), DType::kU4,
      dtype, values.shape());
}

std::vector<AttributeDeclaration> format_attributes(bool quantises) {
  std::vector<AttributeDeclaration> all{{"format", "fp8", names_of(schemes())},
                                        {.name = "block", .may_be_list = true},
                                        {.name = "zero_offset", .whole = true}};
  if (!quantises) return all;
  all.insert(all.end(), {{"rounding", {}, direction_names()},
                         {"scale_rounding", {}, {"floor", "ceil", "even", "rceil"}},
                         {"scale_dtype", {}, {"f32", "f16", "bf16", "f8e4m3fn", "f8e8m0"}},
                         {"qmax"},
                         {"min_amax", 0.0},
                         {"min_scale", 0.0}});
  return all;
}

}  // namespace

std::vector<Op> quantised_ops() {
  const auto fixed = [](const char* name, bool is_optional = true) {
    using Kind = InputDeclaration::Kind;
    return InputDeclaration{name, is_optional ? Kind::kOptional : Kind::kRequired, {}, {}, false};
  };
  const auto result = [](const char* name) {
    return OutputDeclaration{.name = name, .aux = true, .has_own_dtype = true};
  };
  std::vector<AttributeDeclaration> of_product = format_attributes(true);
  of_product.insert(of_product.end(), {{"activations", {}, {"codes", "dynamic", "float"}},
                                       {"x_format", {}, names_of(schemes())},
                                       {.name = "x_block", .may_be_list = true}});
  return {
      {.name = "quantize",
       .summary = "the codes of x in a format, the scales of its blocks, and any zero points",
       .inputs = {fixed("x", false), fixed("given_scale"), fixed("tensor_scale")},
       .attributes = format_attributes(true),
       .outputs = {result("codes"), result("scale"), result("zeros")},
       .define = define_quantize,
       .example = R"("inputs": {"x": [9, 96]}, "attrs": {"format": "mxfp8"})",
       .complete = complete_lone,
       .fill = fill_quantised,
       .settle = settle_quantize},
      {.name = "dequantize",
       .summary = "(codes - zeros) * scale, block by block",
       .inputs = {fixed("codes", false), fixed("scale", false), fixed("zeros"),
                  fixed("tensor_scale")},
       .attributes = format_attributes(false),
       .define = [](const Arguments& in) { return std::vector{numbers_of(in, lone_tensor())}; },
       .example = R"("inputs": {"codes": [9, 96]}, "attrs": {"format": "mxfp4"})",
       .complete = complete_lone,
       .fill = fill_quantised,
       .settle =
           [](const std::string& name, const Signature& before, const Shape*) {
             return form_in(lone_tensor(), name, before, before.attributes);
           },
       .conform = conform_zeros},
      {.name = "scaled_matmul",
       .summary = "x @ w.T + bias, with w quantised, and x too or not",
       .inputs = {{"x"},
                  fixed("w", false),
                  fixed("w_scale", false),
                  fixed("w_zeros"),
                  fixed("x_scale"),
                  {"bias", InputDeclaration::Kind::kOptional},
                  fixed("w_tensor_scale"),
                  fixed("x_tensor_scale")},
       .attributes = of_product,
       .define = define_scaled_matmul,
       .example =
           R"("inputs": {"x": [5, 96], "w": [16, 96]}, "attrs": {"format": "int4", "block": 32})",
       .complete = complete_product,
       .fill = fill_quantised,
       .settle = settle_product,
       .conform = conform_zeros},
  };
}

}  // namespace opcheck
