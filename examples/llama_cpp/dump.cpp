// Runs a prompt through llama.cpp, and saves its activations for `opcheck compare`.
//
//   dump MODEL.gguf PROMPT FOLDER [ROTARY_BASE]
//
// FOLDER gets a .npy file for each named tensor, and FOLDER.npy gets the prompt's tokens.
#include <llama-cpp.h>

#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <string>
#include <vector>

namespace {

void save(const std::string& file, const std::string& type, const std::string& shape,
          const void* data, size_t bytes) {
  const std::string header =
      "{'descr': '" + type + "', 'fortran_order': False, 'shape': (" + shape + ")}\n";
  std::ofstream out(file, std::ios::binary);
  out << "\x93NUMPY\x01" << '\0' << static_cast<char>(header.size()) << '\0' << header;
  out.write(static_cast<const char*>(data), static_cast<std::streamsize>(bytes));
}

struct Dump {
  std::string folder;
  std::map<std::string, int> counts;  // Several tensors may have one name.
};

// Is first asked whether it wants a tensor, and is then shown it.
bool observe(ggml_tensor* tensor, bool is_asked, void* context) {
  const std::string name = tensor->name;
  if (is_asked) {
    return tensor->type == GGML_TYPE_F32 && ggml_is_contiguous(tensor) &&
           !name.starts_with("node_") && name.find('(') == std::string::npos;
  }
  std::vector<char> data(ggml_nbytes(tensor));
  ggml_backend_tensor_get(tensor, data.data(), 0, data.size());
  std::string shape;
  for (int axis = ggml_n_dims(tensor); axis-- > 0;) shape += std::to_string(tensor->ne[axis]) + ",";
  Dump& dump = *static_cast<Dump*>(context);
  const std::string repeats(dump.counts[name]++, '+');
  save(dump.folder + "/" + name + repeats + ".npy", "<f4", shape, data.data(), data.size());
  return true;
}

}  // namespace

int main(int count, char** words) {
  if (count < 4) {
    std::cerr << "Usage: dump MODEL.gguf PROMPT FOLDER [ROTARY_BASE]\n";
    return 2;
  }
  const std::string prompt = words[2];
  Dump dump{words[3], {}};
  std::filesystem::create_directories(dump.folder);
  ggml_backend_load_all();
  const llama_model_ptr model(llama_model_load_from_file(words[1], llama_model_default_params()));
  if (!model) return 1;

  const auto length = static_cast<int32_t>(prompt.size());
  std::vector<llama_token> tokens(length + 2);
  tokens.resize(llama_tokenize(llama_model_get_vocab(model.get()), prompt.data(), length,
                               tokens.data(), length + 2, true, true));
  save(dump.folder + ".npy", "<i4", "1," + std::to_string(tokens.size()), tokens.data(),
       tokens.size() * sizeof(llama_token));

  llama_context_params settings = llama_context_default_params();
  settings.n_ctx = settings.n_batch = settings.n_ubatch = tokens.size();
  settings.cb_eval = observe;
  settings.cb_eval_user_data = &dump;
  // By default, the cache and the attention are in f16 even for a model in f32.
  settings.type_k = settings.type_v = GGML_TYPE_F32;
  settings.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
  if (count > 4) settings.rope_freq_base = std::stof(words[4]);
  const llama_context_ptr context(llama_init_from_model(model.get(), settings));
  if (!context) return 1;

  // Unless logits are wanted for every token, the last layer runs on the last token alone.
  std::vector<int8_t> wants_logits(tokens.size(), 1);
  llama_batch batch = llama_batch_get_one(tokens.data(), static_cast<int32_t>(tokens.size()));
  batch.logits = wants_logits.data();
  return llama_decode(context.get(), batch) == 0 ? 0 : 1;
}
