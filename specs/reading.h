// What the parts of the spec reader share.
#pragma once

#include <set>

#include "specs/case.h"
#include "specs/data_files.h"
#include "specs/document.h"

namespace opcheck {

using Members = std::map<std::string, const Item*>;

// A sweep looks for each file once.
struct FileCache {
  std::filesystem::path folder;  // the spec's, absolute
  std::map<TensorInFile, NpyArray> tensors;
  std::map<std::string, ImplementationName> implementations;
};

struct OpDefinitions {
  const Item* item = nullptr;
  std::vector<OpPointer> ops;  // one for each member of the item
};

// A case after defaults and one combination of its sweeps, not yet checked.
struct Draft {
  const Item* item = nullptr;
  std::filesystem::path file;
  FileCache* files = nullptr;
  const std::map<std::string, Source>* sources = nullptr;  // by slot, in place of the spec's
  OpPointer op;
  Members keys;
  Members attributes;
  Members dimensions;
  Members constraints;
  bool order_is_forced = false;    // by the command line, so it goes as far as the case can
  std::vector<std::string> swept;  // "dtype=f16"

  // Null also where the spec says null, which undoes a default.
  const Item* operator[](const std::string& key) const {
    const auto found = keys.find(key);
    return found == keys.end() || found->second->is_null() ? nullptr : found->second;
  }
};

OpDefinitions read_ops(const Item* item, const std::filesystem::path& folder,
                       References* references);
Op read_inputs_and_attributes(const Item& item, const std::string& name);
OpPointer read_defined_op(const Item& item, const std::string& name,
                          const std::vector<OpPointer>& earlier);
Attribute read_attribute(const Item& item);
// For a complex one, that of its parts.
DType read_dtype(const Item& item);
bool names_complex_dtype(const Item& item);

Case read_case(const Draft& draft, const OpDefinitions& definitions);

// The keys that say how a case is judged and run. `results` are the names of its results.
void read_options(const Draft& draft, const std::function<std::vector<std::string>()>& results,
                  const Graph& graph, Case& c);

std::string json_text(const Item& item);
std::string attribute_json_text(const Attribute& value);
// A spec that holds this case alone, and works from any folder.
std::string resolved_json(const Draft& draft, const OpDefinitions& definitions, const Case& c);

// A tensor as the spec gives it.
struct TensorEntry {
  std::optional<Shape> shape;
  std::optional<DType> dtype;
  Source source;
  bool is_complex = false;  // `shape` then ends in an axis for the two parts
};

// Reads tensors, and notes the dimensions that their shapes name.
class TensorReader {
 public:
  explicit TensorReader(const Draft& draft) : draft_(draft) {}

  // `usual` is the dtype that it has unless it says otherwise.
  TensorEntry read(const Item& item, DType usual, bool is_usually_complex = false,
                   bool may_copy = false);
  int64_t dimension(const std::string& name, const Item& user);
  const std::set<std::string>& used() const { return used_; }
  const std::vector<std::filesystem::path>& files() const { return files_; }

 private:
  TensorEntry read_shape(const Item& item);
  const NpyArray& read_from_file(const Item& item, DType dtype);

  const Draft& draft_;
  std::set<std::string> used_;
  std::vector<std::filesystem::path> files_;
};

void read_contract(const Draft& draft, const Program& program, TensorReader& tensors, Case& c);

// Throws unless a tensor of `dtype` can hold what `source` gives.
void check_range(const Item& item, const Source& source, DType dtype);

}  // namespace opcheck
