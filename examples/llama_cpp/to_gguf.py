"""to_gguf.py FILE.gguf f32|f16 writes the reference's weights in llama.cpp's format."""

import json
import sys

import gguf
import torch
from reference import model, name
from transformers import AutoTokenizer

config = model.config
writer = gguf.GGUFWriter(sys.argv[1], "llama")
writer.add_block_count(config.num_hidden_layers)
writer.add_context_length(config.max_position_embeddings)
writer.add_embedding_length(config.hidden_size)
writer.add_feed_forward_length(config.intermediate_size)
writer.add_head_count(config.num_attention_heads)
writer.add_head_count_kv(config.num_key_value_heads)
writer.add_layer_norm_rms_eps(config.rms_norm_eps)
writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

vocabulary = json.loads(AutoTokenizer.from_pretrained(name).backend_tokenizer.to_str())["model"]
writer.add_tokenizer_model("gpt2")
writer.add_tokenizer_pre("smollm")
writer.add_token_list(sorted(vocabulary["vocab"], key=vocabulary["vocab"].get))
writer.add_token_merges([" ".join(pair) for pair in vocabulary["merges"]])

names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
for key, parameter in model.named_parameters():
    weight = parameter.detach()
    # llama.cpp rotates neighbouring pairs, where Transformers rotates the two halves of a head.
    if key.endswith(("q_proj.weight", "k_proj.weight")):
        weight = weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
    dtype = torch.float16 if sys.argv[2] == "f16" and weight.dim() > 1 else torch.float32
    writer.add_tensor(names.get_name(key, [".weight"]), weight.to(dtype).numpy())
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
