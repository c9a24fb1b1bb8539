"""Which distribution a path, a module or a class belongs to, where there is no environment to ask."""

import re
from collections.abc import Collection

from envdoctor.catalogue import in_stack
from envdoctor.distributions import provider_of
from envdoctor.model.versions import canonical_name
from envdoctor.tracebacks import CUT

_INSTALLED = re.compile(r".*(?:site|dist)-packages/+(?:[^/]{1,200}\.egg/)?([A-Za-z_].*)")
# Other builds of one distribution, which have its modules.
_BUILD = re.compile(r"-(?:contrib|headless|cpu|gpu|full|lite|nightly|binary|windows|rocm|directml|cu(?:da)?\d+x?)\b")
# An error names a class without its module. These are told by their makers' rules for names.
_CLASSES = {
    "transformers": r"\w+For(?:Causal|Masked|Conditional|Sequence|Token|Question|Image)\w+|PreTrained\w+|Generation\w+"
    r"|\w*TrainingArguments|Seq2SeqTrainer|(?:Dynamic|Static|Hybrid|EncoderDecoder)Cache|\w+Tokenizer(?:Fast)?"
    r"|(?:Llama|Qwen|Mistral|Gemma|CLIP|Bert|GPT2|T5|Whisper)\w+",
    "trl": r"(?:SFT|DPO|GRPO|PPO|ORPO|KTO|Reward)(?:Trainer|Config)",
    "peft": r"(?:Lora|Peft)\w+",
    "accelerate": r"Accelerator(?:State)?",
    "diffusers": r"\w*StableDiffusion\w+|UNet[23]D\w*Model|Autoencoder(?:KL|Tiny)\w*",
    "huggingface_hub": r"HfApi|hf_hub_download|snapshot_download",
    "triton": r"JITFunction|Autotuner|ASTSource|CompiledKernel|CUDAOptions",
    "pandas": r"DataFrame|Series|NDFrame",
    "PIL": r"FreeTypeFont|ImageDraw|ImageFont",
    "matplotlib": r"FigureCanvas\w+|Axes(?:3D|Subplot)?",
    "scipy": r"(?:csr|csc|coo|dok|lil)_(?:matrix|array)",
}
_USUAL_ALIASES = {
    "np": "numpy",
    "pd": "pandas",
    "plt": "matplotlib",
    "sns": "seaborn",
    "gr": "gradio",
    "tf": "tensorflow",
    "jnp": "jax",
    "bnb": "bitsandbytes",
    "pl": "pytorch_lightning",
}


def module_of_path(path: str) -> str | None:
    """None for a file that no installer put there."""
    path = re.sub(r"\\+", "/", path)
    if installed := _INSTALLED.match(path):
        return _dotted(installed[1])
    # Cython names its source from the package's root, and people cut off what comes before it.
    is_from_root = path.startswith(CUT) or path.endswith(".pyx")
    module = _dotted(path.removeprefix(CUT).lstrip("/"))
    return module if is_from_root and "/" in path and known_provider(module) else None


def known_provider(module: str) -> str | None:
    name = canonical_name(module.partition(".")[0])
    return provider_of(module) or (name if in_stack(name) else None)


def distribution_of(module: str, listed: Collection[str]) -> str:
    """The listed build of its usual provider, or that provider, or else the module's own name."""
    own = canonical_name(module.partition(".")[0].lstrip("_"))
    usual = known_provider(module) or own
    if usual in listed:
        return usual
    return next((name for name in listed if name == own or _BUILD.sub("", name) == _BUILD.sub("", usual)), usual)


def module_of_class(name: str) -> str | None:
    return next((module for module, pattern in _CLASSES.items() if re.fullmatch(pattern, name)), None)


def module_of_name(name: str) -> str:
    """The module that code usually means by this global name."""
    return _USUAL_ALIASES.get(name) or module_of_class(name) or name


def module_called(code: str, callee: str) -> str | None:
    """The well-known module through which this line reaches the function or class: `httpx` in `httpx.Client(`."""
    call = re.search(rf"(?<![\w.])(\w+)\.(?:\w+\.){{0,6}}{re.escape(callee)}\(", code)
    module = _USUAL_ALIASES.get(call[1], call[1]) if call else ""
    return module if known_provider(module) else None


def _dotted(path: str) -> str:
    *folders, file = path.split("/")
    return ".".join([*folders, file.partition(".")[0]]).removesuffix(".__init__")
