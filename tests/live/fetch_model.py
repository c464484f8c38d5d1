"""Download SmolLM2-135M-Instruct and convert it to GGUF, llama.cpp's file format, at 8 bits.

Usage: `fetch_model.py OUT.gguf`
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def add_settings(writer: gguf.GGUFWriter, config: dict) -> None:
    writer.add_name(REPOSITORY.partition("/")[2])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def add_tokenizer(writer: gguf.GGUFWriter, tokenizer: dict) -> None:
    ids = tokenizer["model"]["vocab"]
    special = {token["id"] for token in tokenizer["added_tokens"] if token["special"]}
    kinds = [gguf.TokenType.CONTROL if n in special else gguf.TokenType.NORMAL for n in range(len(ids))]
    merges = [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(ids, key=ids.get))
    writer.add_token_types(kinds)
    writer.add_token_merges(merges)


def read_tensors(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name and float32 weights of each tensor in a safetensors file.

    NumPy has no bfloat16, so the safetensors package cannot load these weights without PyTorch.
    """
    raw = memoryview(path.read_bytes())
    start = 8 + int.from_bytes(raw[:8], "little")
    header = json.loads(bytes(raw[8:start]))
    header.pop("__metadata__", None)
    for name, entry in header.items():
        if entry["dtype"] != "BF16":
            raise ValueError(f"{name} is {entry['dtype']}; only BF16 weights can be converted")
        first, last = (start + offset for offset in entry["data_offsets"])
        widened = np.frombuffer(raw[first:last], "<u2").astype(np.uint32) << 16
        yield name, widened.view(np.float32).reshape(entry["shape"])


def add_weights(writer: gguf.GGUFWriter, config: dict, path: Path) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotary_heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for source, weights in read_tensors(path):
        # llama.cpp interleaves the two halves of each head's rotary dimensions.
        if heads := rotary_heads.get(source.split(".")[-2]):
            weights = weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        name = names.get_name(source, try_suffixes=(".weight",))
        if weights.ndim == 2:
            kind = gguf.GGMLQuantizationType.Q8_0
            writer.add_tensor(name, gguf.quants.quantize(weights, kind), raw_dtype=kind)
        else:
            writer.add_tensor(name, weights)


def main(target: Path) -> None:
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        folder = Path(scratch)
        # Each file is asked for by name, since a mirror may serve a model's files but not list them.
        for name in ("config.json", "tokenizer.json", "model.safetensors"):
            hf_hub_download(REPOSITORY, name, local_dir=folder)
        config = json.loads((folder / "config.json").read_text())
        writer = gguf.GGUFWriter(folder / target.name, "llama")
        add_settings(writer, config)
        add_tokenizer(writer, json.loads((folder / "tokenizer.json").read_text()))
        add_weights(writer, config, folder / "model.safetensors")
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        (folder / target.name).rename(target)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
