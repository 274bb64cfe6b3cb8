"""Downloads SmolLM2 and writes it as GGUF: to_gguf.py DOWNLOADS OUTPUT

llama.cpp's own converter needs torch and transformers, which are far larger than the model.
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
QUANTIZATION = gguf.GGMLQuantizationType.Q8_0


def convert(downloads, output):
    def fetch(name):
        return Path(hf_hub_download(MODEL, name, revision=REVISION, cache_dir=downloads))

    def load(name):
        return json.loads(fetch(name).read_bytes())

    config = load("config.json")
    writer = gguf.GGUFWriter(output, "llama")
    add_shape(writer, config)
    add_tokenizer(writer, config, load("tokenizer.json"))
    writer.add_chat_template(load("tokenizer_config.json")["chat_template"])
    add_weights(writer, config, fetch("model.safetensors"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_shape(writer, config):
    writer.add_name(MODEL)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer, config, tokenizer):
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    # Unlike GPT-2's, this pre-tokenizer splits numbers into digits.
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    # The chat template already starts with it.
    writer.add_add_bos_token(False)


def add_weights(writer, config, path):
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{QUANTIZATION.name}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotated = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for source, weights in read_safetensors(path):
        name = names.get_name(source, try_suffixes=[".weight"])
        if heads := rotated.get(source.split(".")[-2]):
            # Hugging Face rotates the two halves of a head, and llama.cpp neighbouring pairs.
            halves = weights.reshape(heads, 2, -1, weights.shape[1])
            weights = halves.swapaxes(1, 2).reshape(weights.shape)
        # llama.cpp takes the norms only as floats.
        kind = QUANTIZATION if weights.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(name, gguf.quantize(weights, kind), raw_dtype=kind)


def read_safetensors(path):
    content = np.memmap(path, mode="r")
    start = 8 + int.from_bytes(content[:8].tobytes(), "little")
    header = json.loads(content[8:start].tobytes())
    header.pop("__metadata__", None)
    for name, tensor in header.items():
        if tensor["dtype"] != "BF16":
            sys.exit(f"{name} is {tensor['dtype']}, not BF16")
        first, end = tensor["data_offsets"]
        # numpy has no BF16, which is the upper half of a float32.
        upper = np.frombuffer(content[start + first : start + end], "<u2")
        yield name, (upper.astype(np.uint32) << 16).view(np.float32).reshape(tensor["shape"])


if __name__ == "__main__":
    convert(*sys.argv[1:])
