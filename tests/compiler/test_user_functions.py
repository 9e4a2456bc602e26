"""A user's function is compiled with its current globals and its own options, whatever its decorator."""

import os
import subprocess
import sys
from types import ModuleType

import numba
import numpy as np
import pytest
from numba import types

import klplug
from klplug.components.fingerprint import compute_digest
from klplug.errors import CompileError
from klplug.kernels import Convention, compile_lazily

SCALAR = Convention(numba.float64(numba.float64))

IMPORTS = """
import math, numpy as np
from numba import *
from numba.experimental import jitclass
from numba.extending import intrinsic, overload, register_jitable
from klplug.kernels import kernel
"""
CALL_HELPER = "\ndef compute(z): return helper(z)"
# Each source defines `compute(z)`, which returns `TABLE[int(z)]`.
LOOKUP_SOURCES = {
    decorator: f"@{decorator}\ndef helper(z): return TABLE[int(z)]{CALL_HELPER}"
    for decorator in (
        "njit",
        "njit('f8(f8)')",
        "njit(inline='always')",
        "register_jitable",
        "vectorize",
        "vectorize(['f8(f8)'])",
        "cfunc('f8(f8)')",
        "kernel",
    )
} | {
    "kernel as entry point": "@kernel\ndef compute(z): return TABLE[int(z)]",
    "vectorize on an array": "@vectorize\ndef helper(z): return TABLE[int(z)]\n"
    "def compute(z): return (1 * helper(np.full(2, z)))[1]",
    "guvectorize": "@guvectorize(['void(f8[:], f8[:])'], '(n)->(n)')\ndef helper(z, out): out[0] = TABLE[int(z[0])]\n"
    "def compute(z):\n out = np.zeros(1)\n helper(np.full(1, z), out)\n return out[0]",
    "overload": "def helper(z): raise NotImplementedError\ndef read(z): return TABLE[int(z)]\n"
    f"@overload(helper)\ndef select(z): return lambda z: read(z){CALL_HELPER}",
    "jitclass": "@jitclass([('z', float64)])\nclass Reader:\n def __init__(self, z): self.z = z\n"
    " def read(self): return TABLE[int(self.z)]\ndef compute(z): return Reader(z).read()",
    "tuple": "def read(z): return TABLE[int(z)]\nREADERS = (read,)\ndef compute(z): return READERS[0](z)",
    "default": "def read(z): return TABLE[int(z)]\ndef compute(z, reader=read): return reader(z)",
    "flat": "def compute(z): return TABLE.flat[int(z)]",
    "parallel": "@njit(parallel=True)\ndef compute(z):\n total = 0.0\n"
    " for i in prange(1): total += TABLE[int(z) + i]\n return total",
}


def create_module(source, **values):
    module = ModuleType("user_module")
    vars(module).update(values)
    exec(IMPORTS + source, vars(module))
    return module


def evaluate(function, argument):
    return SCALAR.get_callable(function)(argument)


@pytest.mark.parametrize("source", LOOKUP_SOURCES.values(), ids=LOOKUP_SOURCES)
def test_helper_has_current_globals_and_bounds_checks(source):
    module = create_module(source, TABLE=np.array([1.0, 2.0]))
    digest = compute_digest(module.compute)
    assert evaluate(module.compute, 1.0) == 2
    assert compute_digest(module.compute) == digest
    assert SCALAR.get_callable(module.compute) is SCALAR.get_callable(module.compute)
    module.TABLE[1] = 3
    assert evaluate(module.compute, 1.0) == 3
    assert compute_digest(module.compute) != digest
    with pytest.raises(klplug.PluginError, match="compute of user_module raised IndexError"):
        evaluate(module.compute, 2.0)


@pytest.mark.parametrize(
    ("source", "change"),
    [
        ("def helper(z, scale=1.0): return scale * z", "helper.__defaults__ = (2.0,)"),
        ("def helper(z, *, scale=1.0): return scale * z", "helper.__kwdefaults__['scale'] = 2.0"),
        ("SIGN = -0.0\ndef helper(z): return z * (1.5 + math.copysign(0.5, SIGN))", "SIGN = 0.0"),
        ("R = np.ones(1, [('a', 'f8')])[0]\ndef helper(z): return R.a * z", "R['a'] = 2"),
        (
            "m = type(math)('m')\nD = {'k': 1.0}\n"
            "m.__getattr__ = lambda name: D[name] if name in D else getattr(None, '_')\n"
            "def helper(z): return m.k * z",
            "D['k'] = 2.0",
        ),
        (
            "SETTINGS = {'scale': 1.0}\ndef helper(z): pass\n@overload(helper)\n"
            "def select(z):\n scale = SETTINGS['scale']\n return lambda z: scale * z",
            "SETTINGS['scale'] = 2.0",
        ),
        (
            "SCALE = 1.0\n@intrinsic\ndef helper(typing_context, z):\n scale = SCALE\n"
            " return z(z), lambda context, builder, _, values: builder.fmul(values[0], values[0].type(scale))",
            "SCALE = 2.0",
        ),
    ],
    ids=["default", "keyword default", "signed zero", "record", "module attribute", "typing function", "intrinsic"],
)
def test_change_to_frozen_value_recompiles(source, change):
    module = create_module(source + CALL_HELPER)
    assert evaluate(module.compute, 3.0) == 3
    exec(change, vars(module))
    assert evaluate(module.compute, 3.0) == 6


def test_compiled_function_keeps_no_reference_to_large_array():
    module = create_module("def compute(z): return TABLE[int(z)]", TABLE=np.ones(200_000))
    assert evaluate(module.compute, 0.0) == 1
    old_table, module.TABLE = module.TABLE, module.TABLE.copy()
    old_table[0] = 2
    assert evaluate(module.compute, 0.0) == 1


@pytest.mark.parametrize("name", ["helper", "compute"])
@pytest.mark.parametrize(
    ("decorator", "body", "expected"),
    [
        ("njit(locals={'y': float32})", "y = z; return y", float(np.float32(0.1))),
        ("njit('f4(f4)')", "return z", float(np.float32(0.1))),
        ("njit(fastmath=True)", "return (z + 1e20) - 1e20", 0.1),
        ("register_jitable(fastmath=True)", "return (z + 1e20) - 1e20", 0.1),
        ("kernel", "return (z + 1e20) - 1e20", 0.1),
        ("kernel(strict=True)", "return (z + 1e20) - 1e20", 0),
    ],
)
def test_options_are_kept(name, decorator, body, expected):
    function = getattr(create_module(f"@{decorator}\ndef helper(z): {body}{CALL_HELPER}"), name)
    default_function = getattr(create_module(f"@njit\ndef helper(z): {body}{CALL_HELPER}"), name)
    assert evaluate(function, 0.1) == expected
    assert compute_digest(function) != compute_digest(default_function)


def test_error_model_is_kept():
    assert evaluate(create_module("@njit\ndef compute(z): return 1 / z").compute, 0.0) == np.inf
    with pytest.raises(ZeroDivisionError):
        evaluate(create_module("@njit(error_model='python')\ndef compute(z): return 1 / z").compute, 0.0)


def test_explicit_signature_accepts_read_only_input():
    module = create_module(
        "@njit('void(f8[:], f8[:])')\ndef copy(source, target):\n for i in range(len(source)): target[i] = source[i]\n"
        "def combine(portfolios, log_wealth, fused): copy(portfolios[1], fused)"
    )
    assert klplug.fuse([[1, 0], [0, 1]], klplug.Fusion("second", module.combine)).tolist() == [0, 1]


def test_decorated_kernel_reports_compile_error():
    with pytest.raises(CompileError, match="compute does not compile"):
        evaluate(create_module("@kernel\ndef compute(z): return open(z)").compute, 0.0)


def test_lazily_compiled_kernel_has_current_globals():
    module = create_module("@kernel\ndef compute(z): return np.full(1, SCALE)[0] * z")
    get_compiled = compile_lazily(module.compute, types.float64(types.float64))
    assert [get_compiled()(3.0) for module.SCALE in (1.0, 2.0)] == [3, 6]


def test_script_has_no_stale_cache_and_runs_with_jit_disabled(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, numpy as np, klplug\nfrom klplug.kernels import kernel, sum_vector\nSCALE = float(sys.argv[1])\n"
        "@kernel\ndef combine(portfolios, log_wealth, fused): fused[0] = SCALE * sum_vector(np.abs(portfolios[0]))\n"
        "print(klplug.fuse([[1, 0]], klplug.Fusion('scaled', combine))[0], klplug.fuse([[1, 0], [0, 1]], 'mean')[0])"
    )
    for scale, disable_jit in (("1.0", "1"), ("2.0", "0")):
        environment = os.environ | {"NUMBA_DISABLE_JIT": disable_jit, "KLPLUG_CACHE": str(tmp_path / "cache")}
        output = subprocess.check_output([sys.executable, script, scale], env=environment, text=True)
        assert output.split() == [scale, "0.5"]
