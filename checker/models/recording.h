// What a model computed. The tensors stay where they are, in Python or in a dump's files, and are
// read one at a time. Python is asked in JSON:
//
//   "model_record"  runs the reference and the model, and lists what was recorded
//   "model_trace"   the steps of the reference in one dtype, and its inputs
//   "model_tensor"  writes one tensor into the file that "data" names
//   "model_close"   frees it all
//
// python/opcheck/models/session.py answers, with {"error": "..."} if it cannot.
#pragma once

#include <list>

#include "checker/models/model_trace.h"
#include "checker/worker/mapping.h"
#include "specs/case.h"
#include "specs/data_files.h"
#include "specs/exchange.h"

namespace opcheck {

// One name of a tensor, which may have several.
struct RecordedEntry {
  std::string name;
  int tensor = 0;
  std::optional<int> gradient;  // for a result, the cotangent that it was given
  bool is_result = false;       // its name is that of one of the reference's results
};

class Recording {
 public:
  // `request` is the question "model_record". A `dump` holds the tensors if Python has none. Throws
  // Error.
  Recording(AskPython ask, std::string framework, Exchange& request,
            const std::filesystem::path& dump = {});
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording();

  // The dtype that the model computed in. A dump shows it by its values, since NumPy has no bf16.
  DType dtype();
  ModelTrace trace(DType dtype);

  const Shape& shape(int tensor) const { return forms_.at(tensor).shape; }
  // None until a tensor of a dump has been read.
  std::optional<DType> dtype_of(int tensor) const { return forms_.at(tensor).dtype; }
  Values values(int tensor);
  // No array for one that is no float, or whose element type opcheck lacks.
  Values floats(int tensor) { return forms_.at(tensor).holds_floats ? values(tensor) : Values(); }

  std::vector<RecordedEntry> entries;
  std::vector<std::string> unreadable;
  // By the reference's name for a result.
  std::map<std::string, int> plain_results;  // of the model's run without hooks
  std::map<std::string, int> own_results;    // of the reference itself
  std::vector<std::string> unpaired;         // trained parameters that the reference lacks
  std::string raised;                        // what the model raised, in place of all this
  bool is_from_hooks = false;
  bool is_exact = false;  // each layer went on from the very values that were recorded
  Device device = Device::kCpu;

 private:
  struct Form {
    Shape shape;
    std::optional<DType> dtype;
    bool holds_floats = false;
  };

  Json ask(const Json& question) const;
  void note_forms(const Json& answer);
  Values read(int tensor);

  AskPython ask_;
  std::string framework_;
  std::optional<DType> dtype_;
  DType reference_dtype_ = DType::kF32;
  std::optional<TensorFile> dump_;  // its tensors have the numbers from -1 down
  std::map<int, Form> forms_;
  std::list<std::pair<int, Values>> latest_;
  Descriptor file_ = anonymous_file();
};

}  // namespace opcheck
