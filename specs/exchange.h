// One question for Python, and the file that holds its tensors and those of the answer.
#pragma once

#include "ops/tensor/storage.h"
#include "specs/references.h"
#include "specs/writing.h"

namespace opcheck {

// What Python says of a tensor, as opcheck holds it.
struct HeldForm {
  Shape shape;
  DType dtype = DType::kF32;
  bool is_complex = false;
};
HeldForm form_in(const Json& entry);
// That of the parts, if the name is of a complex type.
DType dtype_in(const Json& name);
// The tensor that an entry places in the bytes of a file.
TensorView view_in(std::string& bytes, const Json& entry);

class Exchange {
 public:
  // `source` says which function the question is about, in JSON.
  Exchange(const char* ask, const std::string& source);
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange();

  // Appends a tensor to one of the question's lists.
  void add(const char* list, const std::string& name, const Values& values, DType dtype,
           bool is_complex = false);
  // With `widened`, floats go as f64. An input without values gets harmless ones.
  void add_inputs(const Signature& signature, const Arrays& values, bool widened);
  // The inputs of one order, by slot. Those past order 0's are the cotangents.
  void add_call(const Program& program, int order, const Arrays& inputs, bool widened);

  Json send(const AskPython& ask, const std::string& framework);
  // The same for the tensors that it is answered with; none if the function raised.
  Arrays results(const AskPython& ask, const std::string& framework);
  // A tensor of the answer.
  std::pair<Values, DType> tensor(const Json& entry);

  Json question;

 private:
  std::string path_;
  std::string bytes_;
};

// Throws Error if the answer is one.
Json without_error(Json answer);

}  // namespace opcheck
