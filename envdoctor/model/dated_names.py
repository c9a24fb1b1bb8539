"""Names that came to torch, or left torch, NumPy or Python, in a known release. Asking for one is no slip."""

from envdoctor.model.versions import release

# The first release whose wheel declares the name, from the wheels of 1.13 to 2.8.
_ADDED = {
    "2.0": "compile nn.functional.scaled_dot_product_attention",
    "2.1": "compiler",
    "2.2": "float8_e4m3fn float8_e4m3fnuz float8_e5m2 distributed.device_mesh utils._pytree.register_pytree_node",
    "2.3": "uint16 uint32 uint64 xpu get_default_device amp.GradScaler nn.attention"
    " compiler.is_compiling compiler.is_dynamo_compiling",
    "2.4": "nn.RMSNorm amp.custom_fwd library.custom_op library.register_fake serialization.add_safe_globals",
    "2.5": "library.infer_schema serialization.safe_globals nn.attention.flex_attention distributed.tensor.DTensor",
    "2.6": "accelerator library.triton_op library.wrap_triton",
    "2.7": "float8_e8m0fnu",
    "2.8": "float4_e2m1fn_x2",
}
_FIRST = {f"torch.{name}": version for version, names in _ADDED.items() for name in names.split()}
# NumPy's went in 1.24, and Python suggests a near name for each.
_DROPPED = ("torch._six", *(f"numpy.{name}" for name in ("bool", "complex", "float", "int", "long", "object", "str")))
# From the "Removed" sections of https://docs.python.org/3/whatsnew/, 3.8 to 3.12.
_LEFT_PYTHON = """
    time.clock platform.linux_distribution fractions.gcd base64.encodestring base64.decodestring inspect.getargspec
    collections.Callable collections.Iterable collections.Mapping collections.MutableMapping collections.MutableSet
    collections.Sequence inspect.formatargspec asyncio.coroutine pkgutil.ImpImporter configparser.SafeConfigParser
    ssl.wrap_socket
"""


def added_in(module: str, name: str = "") -> str | None:
    return _FIRST.get(f"{module}.{name}" if name else module)


def is_dated(module: str, name: str, torch: str | None) -> bool:
    """Whether its history accounts for its absence, beside this version of torch."""
    if first := added_in(module, name):
        return release(torch) < release(first)
    return module in _DROPPED or f"{module}.{name}" in (*_DROPPED, *_LEFT_PYTHON.split())
