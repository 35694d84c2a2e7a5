"""The main table: calls that real models make, each beside every peer.

The list was fixed before it was timed. Do not drop or change a case because it is slow.
bench/peers/operands.py says what the words of a case on rows mean. One on keys is in the words of
tests/support/cases/case.hpp, and has a `key_bound` if it is "of" a number and not "unbounded".
"""

from collections.abc import Iterator

from .job import PEERS, Case, Job, Target

NORMS = {
    "layer_norm 256x384": "MiniLM",
    "layer_norm 1x768": "GPT-2, one token",
    "layer_norm 1024x768 allocating": "GPT-2",
    "layer_norm 4096x1024": "BERT-large",
    "layer_norm 1500x1280 f16": "Whisper-large",
    "layer_norm 512x12288 bf16": "GPT-3",
    "layer_norm 8x3136x96": "Swin-T",
    "layer_norm 1024x1024 transposed": "wav2vec 2.0, after a convolution",
    "layer_norm 256x768 f64": "BERT, in NumPy",
    "layer_norm_backward 1576x768": "ViT-B",
    "layer_norm_backward 4096x1024 bf16": "BERT-large",
    "layer_norm_backward 1024x1024 transposed": "wav2vec 2.0, after a convolution",
    "add_layer_norm 512x768": "BERT",
    "add_layer_norm 4096x1024 allocating": "BERT-large",
    "rms_norm 1x4096 bf16 allocating": "Llama 3 8B, one token",
    "rms_norm 256x3072": "Phi-3-mini",
    "rms_norm 128x4096": "Llama 3 8B",
    "rms_norm 2048x4096 allocating": "Llama 3 8B",
    "rms_norm 512x16384 bf16": "Llama 3.1 405B",
    "rms_norm 1x32x512x128 permuted": "Qwen3, the heads of a query",
    "rms_norm 1024x512 sliced": "DeepSeek-V3, the latent of a projection",
    "rms_norm_backward 2048x576": "SmolLM2-135M",
    "rms_norm_backward 1024x4096 bf16": "Llama 3 8B",
    "add_rms_norm 2048x4096": "Llama 3 8B",
    "add_rms_norm 32x8192 bf16": "Llama 3 70B, a step of decoding",
    "add_rms_norm_backward 1024x2048": "Llama 3.2 1B",
    "group_norm 2x1280x8x8": "Stable Diffusion's U-Net",
    "group_norm 2x320x64x64 allocating": "Stable Diffusion's U-Net",
    "group_norm 2x320x64x64 channels-last": "Stable Diffusion's U-Net",
    "group_norm 2x640x64x64 f16 channels-last": "SDXL's U-Net",
    "group_norm 1x128x256x256 channels-last": "Stable Diffusion's VAE",
    "group_norm 8x2048x7x7 channels-last": "BiT ResNet-50",
    "group_norm_backward 2x1280x8x8": "Stable Diffusion's U-Net",
    "group_norm_backward 16x256x4x4 channels-last": "DDPM's U-Net",
    "l2_normalize 4096x384": "MiniLM's embeddings",
}
SOFTMAXES = {
    "softmax 8192x1024": "GPT-2, eight heads",
    "softmax 2048x4096": "Stable Diffusion's self-attention",
    "softmax 4096x3072 allocating": "Llama 3 8B, a chunk of a prompt",
    "softmax 8x12x197x197 scale=0.125": "ViT-B",
    "softmax 8x12x128x128 scale=0.125 mask": "BERT, padded",
    "softmax 4x12x512x512 bf16 scale=0.125 mask allocating": "BERT, padded",
    "softmax 2x8x512x512 bias": "T5-small",
    "softmax 1x12x1024x1024 scale=0.125 causal": "GPT-2",
    "softmax 1x32x512x512 bf16 scale=0.088 causal": "Llama 3 8B",
    "softmax 64x3x49x49 causal": "Swin-T's windows, made causal",
    "softmax 1x32x1x2048 scale=0.088 sliced": "Llama 3 8B, one token against its cache",
    "softmax 2x8x4096x77 f16": "Stable Diffusion's cross-attention",
    "softmax 4096x8": "Mixtral's router",
    "softmax 4096x128 allocating": "Qwen3-30B-A3B's router",
    "softmax 1x32000 allocating": "Llama 2, one token",
    "softmax 8x262144 bf16": "Gemma 3",
    "softmax 256x1000 f64": "ResNet-50, in NumPy",
    "softmax 8x32000x16 axis=1": "Llama 2, with the classes first",
    "softmax 1x150x128x128 axis=1": "SegFormer on ADE20K",
    "log_softmax 32x51865": "Whisper's beams",
    "log_softmax 8x500x32 permuted": "wav2vec 2.0's CTC",
    "softmax_backward 8x12x128x128": "BERT",
    "softmax_backward 1x16x512x512 bf16": "GPT-2 medium",
    "softmax_backward 2x19x256x512 axis=1": "DeepLabv3 on Cityscapes",
    "log_softmax_backward 128x32128": "T5",
}
LOSSES = {
    "cross_entropy 256x1000 grad": "ResNet-50",
    "cross_entropy 256x32000 grad": "Llama 2",
    "cross_entropy 128x50257 grad allocating": "GPT-2",
    "cross_entropy 128x50257": "GPT-2's perplexity",
    "cross_entropy 64x128256 bf16 grad": "Llama 3",
    "cross_entropy 32x262144 bf16": "Gemma 3",
    "cross_entropy 1024x1024 transposed grad": "CLIP, from text to image",
    "cross_entropy 4096x9 grad allocating": "BERT on CoNLL-2003",
    "cross_entropy 256x1000 f64": "ResNet-50, in NumPy",
    "cross_entropy 2x2x512x512 axis=1": "U-Net",
    "cross_entropy 2x19x256x512 axis=1": "DeepLabv3 on Cityscapes",
    "cross_entropy 2x21x256x256 axis=1 channels-last grad": "DeepLabv3 on Pascal VOC",
}
RANKINGS = {
    "argmax 256x1000": "ResNet-50",
    "argmax 256x1000 f64": "ResNet-50, in NumPy",
    "argmax 1x151936": "Qwen3, one token",
    "argmax 2x19x256x512 axis=1": "DeepLabv3 on Cityscapes",
    "top_k 256x1000 k=5": "ResNet-50",
    "top_k 64x50257 k=50": "GPT-2's sampling",
    "top_k 8x262144 bf16 k=64": "Gemma 3's sampling",
    "top_k 4096x8 k=2": "Mixtral's router",
    "top_k 4096x256 k=8 allocating": "DeepSeek-V3's router",
    "top_k 8x1000000 k=100": "DPR, a million passages",
}
KEYS = {
    "unique 1033 of 300000 zipf": "DLRM, a small batch",
    "unique 70681 of 300000 zipf": "DLRM",
    "unique 315805 of 300000 zipf": "DLRM, a large batch",
    "unique 8192 of 128256 zipf": "Llama 3's tokens",
    "unique 100000 of 1000 unbounded": "DLRM, a column of few values",
    "unique 100000 of 30000 unbounded": "DLRM, a column of many values",
    "unique 315805 zipf": "DLRM's hashed ids",
    "unique 1000000 sorted=1 -inverse": "DLRM's hashed ids, for a vocabulary",
    "dedup_sum 315805x128 of 300000 zipf": "DLRM, a large batch",
    "dedup_sum 70681x32 of 100000 zipf": "DLRM",
    "dedup_sum 16384x256 of 50000 zipf": "a two-tower retriever",
    "segment_sum 1000000x1 of 100000": "PageRank",
    "segment_sum 100000x64 of 10000": "GraphSAGE's messages",
    "sparse_sgd 315805x1 of 300000 zipf": "Wide & Deep's linear part",
    "sparse_sgd 70681x16 of 1000000 zipf": "DeepFM",
    "sparse_sgd 30720x100 of 100000 zipf": "word2vec",
    "sparse_adagrad 70681x64 of 100000 zipf": "DLRM",
    "sparse_adam 20480x32 of 100000 zipf": "neural collaborative filtering",
}
FAMILIES = {
    "Norms": NORMS,
    "Softmaxes": SOFTMAXES,
    "Losses": LOSSES,
    "Rankings": RANKINGS,
    "Ops on keys": KEYS,
}
SECTIONS = {"peers": 1, "peers-on-two": 2}
"""With their threads."""

LEVEL = Target("ratio", least=1)
AHEAD = Target("ratio", least=1.3, or_else=(LEVEL, Target("/ copy", most=1.15)))
MEAN = Target("ratio", least=2.2)


def target_of(case: Case) -> Target:
    if case.op == "sparse_sgd":  # The plain loop rounds after each key, so it is less accurate.
        return Target("ratio", least=0.87)
    has_direct_table = "of" in case.words and "unbounded" not in case.words
    if case.op in ("unique", "dedup_sum", "segment_sum") and has_direct_table:
        return LEVEL
    is_small_call = "allocating" in case.words and case.shape[:-1] == (1,)
    return LEVEL if is_small_call else AHEAD


def on_rows(section: str, name: str, text: str, threads: int) -> Job:
    case = Case.parse(text)
    request = {"text": text, "threads": threads, "allocating": "allocating" in case.words}
    return Job(PEERS, section, name, request, (target_of(case),))


def job_of(section: str, text: str, model: str) -> Job:
    name, threads = f"{text} ({model})", SECTIONS[section]
    if text not in KEYS:
        return on_rows(section, name, text, threads)
    request = {"kind": "keys", "case": text, "threads": threads}
    return Job(PEERS, section, name, request, (target_of(Case.parse(text)),))


def jobs(section: str) -> Iterator[Job]:
    """Those that allocate come last, as they need a process of their own."""
    table = [job_of(section, *entry) for family in FAMILIES.values() for entry in family.items()]
    yield from sorted(table, key=lambda job: job.request.get("allocating", False))
