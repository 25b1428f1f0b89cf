// One concrete case of a spec: every default applied, every sweep at one value.
#pragma once

#include <filesystem>

#include "ops/implementations/implementation.h"
#include "specs/contract.h"
#include "specs/likeness.h"

namespace opcheck {

enum class Layout : uint8_t { kDense, kPadded, kColumnMajor, kUnaligned, kBroadcast, kHugeStride };
enum class Device : uint8_t { kCpu, kCuda, kEmulated };
enum class Stream : uint8_t { kGiven, kDefault };
enum class SameBits : uint8_t { kRepeat, kLayout, kTranspose, kBatch };

// The names in specs, in the order of each enum.
const std::vector<std::string>& layout_names();
const std::vector<std::string>& device_names();
std::optional<Device> device_named(std::string_view name);

// Where the elements of a tensor lie in memory, counted in elements, as PyTorch states it.
struct Strided {
  Shape shape;  // at any other, the tensor is dense
  Shape strides;
  int64_t offset = 0;

  // That of the parts, if this is one of complex numbers.
  Strided held(bool is_complex) const {
    return {held_shape(shape, is_complex), held_strides(strides, is_complex),
            is_complex ? 2 * offset : offset};
  }
};

// Where a tensor's values come from. With none of the three, it gets a default fill.
struct Source {
  std::optional<Fill> fill;
  Values given;                         // from `values` or `file`
  std::string from;                     // a cotangent copied from this tensor
  std::vector<std::string> dimensions;  // by axis, the name that its shape gives, if any
  Layout layout = Layout::kDense;
  std::optional<Strided> strided;  // in place of the dense layout
  Range range;                     // that every call's values keep to
  bool is_kept = false;            // every call gets the same values
  // Of a reference's example, after which later calls get values of their own.
  bool is_signed = false;     // one gets both signs
  bool is_held = false;       // by a module or another object, so its shape is part of the kernel
  bool is_parameter = false;  // of a module
  bool is_trained = false;    // it requires a gradient
  Likeness likeness;
};

struct Tolerance {
  double absolute = 0;
  double relative = 0;
  double ulps = 0;
};

// What a spec says that a kernel may do. The checker supplies what it leaves out.
struct Allowances {
  std::optional<Format> accumulate;
  std::optional<Format> multiply;
  std::optional<Format> intermediate;
  std::optional<Rounding> rounding;
  std::optional<bool> flush;
  std::optional<bool> fast_functions;
  std::optional<bool> logsumexp;
  std::optional<int64_t> promote_every;
  bool absolute_sigmoids = false;  // as in a Precision
};

struct DifferenceOptions {
  bool stated = false;         // the spec has the key
  std::optional<double> step;  // chosen if not given
  bool full = false;           // every coordinate, not one direction
};

struct ImplementationName {
  enum class Kind : uint8_t { kBuiltIn, kPlugin, kAot, kFramework };
  Kind kind = Kind::kBuiltIn;
  std::string text;            // as written
  std::string name;            // of a built-in implementation or a framework
  std::filesystem::path file;  // absolute
  std::string function;

  // The same implementation, named from any folder.
  std::string absolute_text() const;
  // Whether it is the user's own code, and writes its results to memory that it is given.
  bool fills_buffers() const { return kind == Kind::kPlugin || kind == Kind::kAot; }
};

// A path may hold any bytes, and JSON only UTF-8. In the text of such a path, each byte b above 127
// is the private character U+10FF00 + b.
std::string path_text(const std::string& path);
std::string path_from_text(std::string text);

// Throws Error. `folder` is where a relative path starts.
ImplementationName parse_implementation(const std::string& text,
                                        const std::filesystem::path& folder);

class References;

struct Case {
  std::string name;
  std::string label;  // the name and the swept values; unique within the file
  std::string id;     // the label, made unique within the run
  std::filesystem::path file;
  std::vector<std::filesystem::path> data_files;

  Signature signature;
  std::map<std::string, int64_t> dimensions;  // those that its shapes name
  std::map<std::string, Source> sources;      // by slot: "x", "xs[1]", "v_out"
  std::map<std::string, Source> expect;
  std::optional<int> order;
  bool order_stated = false;
  std::set<std::string> fixed;                  // names of inputs, or "parameters"
  std::map<std::string, Tolerance> tolerance;   // by tensor, by dtype, or "" for all
  std::map<std::string, Allowances> precision;  // by tensor, or "" for all
  std::map<std::string, Allowances> step_precision;
  DifferenceOptions finite_difference;
  Contract contract;
  bool forward_mode = false;
  std::optional<bool> nan_rows;
  std::optional<bool> nan_unread;
  std::optional<bool> special_values;
  std::optional<bool> thresholds;
  bool exhaustive = false;
  std::vector<Layout> layouts;
  std::vector<SameBits> same_bits;
  Mode mode = Mode::kFused;
  bool mode_stated = false;  // frameworks compile only when asked to
  uint64_t seed = 0;
  std::optional<std::string> known_failure;

  std::vector<ImplementationName> implementations;  // empty: left to the default
  std::optional<Device> device;
  Stream stream = Stream::kGiven;  // that a CUDA kernel launches on
  std::vector<std::string> flags;

  std::string json;                        // a whole spec that holds this case alone
  std::shared_ptr<References> references;  // to read that again
};

// The checks that a case can ask for, and that a hunt turns on unless the case turns them off.
struct FurtherCheck {
  const char* key;
  std::optional<bool> Case::* flag;
};
inline constexpr std::array kFurtherChecks{FurtherCheck{"nan_rows", &Case::nan_rows},
                                           FurtherCheck{"nan_unread", &Case::nan_unread},
                                           FurtherCheck{"special_values", &Case::special_values},
                                           FurtherCheck{"thresholds", &Case::thresholds}};

Settings settings_of(const Case& c);

// Where an implementation runs in this case.
Device device_of(const Case& c, const ImplementationName& name);

// "case@implementation". An emulated result says so, and so never passes for one on a GPU.
std::string result_id(const Case& c, const ImplementationName& name);

// The case that a spec with these inputs, attributes, dimensions, cotangents and further checks
// gives. So all that follows from those is worked out and checked again. Throws Error.
Case restated(const Case& edited);

// For such a case, a spec that holds its values, with one key to a line. A reference that cannot be
// named by its file is written as `define` text.
std::string spec_with_values(const Case& c, const ImplementationName& implementation);

// The case in a spec of one, on one line.
std::string only_case_in(const std::string& spec);

// A case's own spec, with this implementation and this seed written in.
std::string standalone_spec(const Case& c, const ImplementationName& implementation);

// The same for any number of them, and with a reference as `define` text.
std::string traced_spec(const Case& c, const std::vector<ImplementationName>& implementations);

// A spec with the case's op, mode and precision at this signature, and none of its values.
std::string signature_spec(const Case& c, const Signature& signature);

}  // namespace opcheck
