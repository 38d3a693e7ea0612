"""Download a small chat model and write it as GGUF: `python make_gguf.py TARGET`.

llama.cpp's own converter needs torch, and is not part of its conda package.
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
import safetensors
from huggingface_hub import hf_hub_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def add_architecture(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer, tokenizer, settings):
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(ids[settings["bos_token"]])
    writer.add_eos_token_id(ids[settings["eos_token"]])
    writer.add_add_bos_token(False)  # The chat template writes it.
    writer.add_chat_template(settings["chat_template"])


def add_weights(writer, config, weights):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, tensor in sorted(safetensors.deserialize(weights)):
        # numpy has no bfloat16, which is the top half of a float32.
        assert tensor["dtype"] == "BF16"
        bits = np.frombuffer(tensor["data"], "<u2").astype(np.uint32) << 16
        values = bits.view(np.float32).reshape(tensor["shape"])
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # RoPE turns pairs of rows: half a head apart in the source, neighbours in llama.cpp.
            rows = np.arange(len(values)).reshape(-1, 2, head_size // 2)
            values = values[rows.transpose(0, 2, 1).ravel()]
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), values)


def main(target):
    def fetch(name):
        folder = target.parent / "download"
        return Path(hf_hub_download(MODEL, name, local_dir=folder)).read_bytes()

    config, tokenizer, settings = (
        json.loads(fetch(f"{name}.json")) for name in ("config", "tokenizer", "tokenizer_config")
    )
    partial = target.with_suffix(".partial")  # So that an interrupted run is not taken for a model.
    writer = gguf.GGUFWriter(partial, "llama")
    add_architecture(writer, config)
    add_tokenizer(writer, tokenizer, settings)
    add_weights(writer, config, fetch("model.safetensors"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.replace(target)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
