"""Download a SmolLM2 Instruct model and write it as the 8-bit GGUF file that both servers load.

Usage: python fetch_model.py 135M OUT.gguf. llama.cpp's own converter would need torch.
"""

import json
import sys
from pathlib import Path

import gguf
import numpy
from huggingface_hub import snapshot_download


def describe_architecture(writer, config):
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def describe_tokenizer(writer, folder):
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    by_id = sorted((number, token) for token, number in tokenizer["model"]["vocab"].items())
    control = {token["id"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([token for _, token in by_id])
    writer.add_token_types(
        [gguf.TokenType.CONTROL if n in control else gguf.TokenType.NORMAL for n, _ in by_id]
    )
    writer.add_add_bos_token(False)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def read_weights(path):
    """Yield (name, float32 array). numpy has no bfloat16, which is the top half of a float32."""
    with path.open("rb") as file:
        index = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        index.pop("__metadata__", None)
        base = file.tell()
        for name, entry in index.items():
            first, last = entry["data_offsets"]
            file.seek(base + first)
            halves = numpy.frombuffer(file.read(last - first), "<u2").reshape(entry["shape"])
            yield name, (halves.astype("<u4") << 16).view("<f4")


def add_weights(writer, folder, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotated = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, weights in read_weights(folder / "model.safetensors"):
        if heads := rotated.get(name.split(".")[-2]):
            # Hugging Face keeps a head's two rotary halves apart; llama.cpp interleaves them.
            halves = weights.reshape(heads, 2, -1, weights.shape[-1])
            weights = halves.transpose(0, 2, 1, 3).reshape(weights.shape)
        kind = gguf.GGMLQuantizationType["Q8_0" if weights.ndim == 2 else "F32"]
        target = names.get_name(name, try_suffixes=[".weight"])
        writer.add_tensor(target, gguf.quantize(weights, kind), raw_dtype=kind)


def main(size, target):
    download = snapshot_download(
        f"HuggingFaceTB/SmolLM2-{size}-Instruct",
        local_dir=target.parent / f"SmolLM2-{size}-Instruct",
        allow_patterns=["*.json", "merges.txt", "model.safetensors"],
        ignore_patterns=["*/*"],
    )
    folder = Path(download)
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(target, "llama")
    describe_architecture(writer, config)
    describe_tokenizer(writer, folder)
    add_weights(writer, folder, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
