"""The native kernels' builds for processors that this machine may not have."""

import functools
import os
import platform
import subprocess
from pathlib import Path

import pytest

from sut_kernels.native import instruction_sets
from tests.tools import tool

NATIVE = Path(__file__).parents[2] / "kernels" / "native"
SOURCES = [Path(__file__).with_name("check_ops.cpp")]
SOURCES += [NATIVE / name for name in ("instruction_sets.cpp", "matrix.cpp", "pool.cpp")]
FLAGS = ["-std=c++17", "-ffp-contract=off", "-Wall", "-Wextra", "-Wno-psabi", f"-I{NATIVE}"]
# SIMDe gives each intrinsic in terms of those that the processor has.
EMULATION = """
#include <immintrin.h>
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#define _mm256_dpwssd_avx_epi32(s, a, b) _mm256_add_epi32(s, _mm256_madd_epi16(a, b))
#undef _mm512_dpwssd_epi32  // which older releases lack
#define _mm512_dpwssd_epi32(s, a, b) simde_mm512_add_epi32(s, simde_mm512_madd_epi16(a, b))
#undef _mm512_madd_epi16  // some releases give this alias the wrong arguments
#define _mm512_madd_epi16 simde_mm512_madd_epi16

// Older releases lack these.
#define LANES(type, count, value) ({ type __attribute__((vector_size(sizeof(type) * count))) all; \\
  for (int lane = 0; lane < count; ++lane) { all[lane] = value; } all; })
#undef _mm512_cvtph_ps
#define _mm512_cvtph_ps(v) LANES(float, 16, _cvtsh_ss(((__v16hu)(v))[lane]))
#undef _mm512_cvtps_ph
#define _mm512_cvtps_ph(v, mode) (__m256i) LANES(short, 16, _cvtss_sh((v)[lane], mode))
#undef _mm512_cvtusepi32_epi8
#define _mm512_cvtusepi32_epi8(v) \\
  (__m128i) LANES(char, 16, ((__v16su)(v))[lane] > 255 ? 255 : ((__v16su)(v))[lane])
#undef _mm512_cvtepi8_epi32
#define _mm512_cvtepi8_epi32(v) LANES(int, 16, ((__v16qs)(v))[lane])
#undef _mm512_maskz_loadu_ps
#define _mm512_maskz_loadu_ps(mask, p) LANES(float, 16, (mask) >> lane & 1 ? (p)[lane] : 0)
#undef _mm512_mask_storeu_ps
#define _mm512_mask_storeu_ps(p, mask, v) \\
  ({ for (int lane = 0; lane < 16; ++lane) if ((mask) >> lane & 1) (p)[lane] = (v)[lane]; })
#undef _mm512_shuffle_f32x4
#define _mm512_shuffle_f32x4(a, b, quads) \\
  LANES(float, 16, (lane < 8 ? a : b)[((quads) >> lane / 4 * 2 & 3) * 4 + lane % 4])
"""

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="builds from x86-64")


@pytest.fixture(scope="module")
def common_objects(tmp_path_factory):
    """Compiles, once for each compiler, all that does not depend on the build under test."""

    @functools.cache
    def compile_all(compiler, name):
        folder = tmp_path_factory.mktemp(name)
        for flags in (
            ["-O0", "-DSUT_OPS=portable", NATIVE / "ops.cpp"],
            ["-O1", "-pthread", f"-DSUT_BUILT_{name}", *SOURCES],
        ):
            subprocess.run([*compiler, *FLAGS, "-c", *flags], cwd=folder, check=True)
        return sorted(folder.iterdir())

    return compile_all


@pytest.fixture
def build(common_objects, tmp_path):
    """Builds the checking program with ops.cpp for `name`, beside the portable build."""

    def link(compiler, name, options):
        command = [*compiler, *FLAGS, "-O1", f"-DSUT_OPS={name}", *options, NATIVE / "ops.cpp"]
        command += [*common_objects(tuple(compiler), name), "-static", "-pthread"]
        subprocess.run([*command, "-o", tmp_path / "check"], check=True)
        return tmp_path / "check"

    return link


def output_of(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode, done.stdout.strip()


@pytest.mark.slow
def test_neon_is_right_and_is_chosen_only_where_there_are_dot_products(build):
    compiler, qemu = tool("aarch64-linux-gnu-g++"), tool("qemu-aarch64")
    program = build(compiler, "neon", ["-DSUT_NEON", "-march=armv8.2-a+dotprod"])
    assert output_of(*qemu, "-cpu", "neoverse-n1", program) == (0, "neon")
    assert output_of(*qemu, "-cpu", "cortex-a72", program) == (0, "portable")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "layers"), [("avx512", "AVX512"), ("avx_vnni", "VNNI"), ("avx512_vnni", "AVX512 VNNI")]
)
def test_the_other_x86_builds_are_right_on_emulated_intrinsics(build, tmp_path, name, layers):
    if name in instruction_sets():
        pytest.skip("this CPU has them, so test_native.py runs the real build")
    if not (Path("/usr/include/simde").exists() or os.environ.get("CI")):
        pytest.skip("needs SIMDe's headers")
    (tmp_path / "emulation.h").write_text(EMULATION)
    options = ["-mavx2", "-mfma", "-mf16c", "-include", tmp_path / "emulation.h"]
    options += [f"-DSUT_{layer}" for layer in ["AVX2", *layers.split()]]
    assert output_of(build(tool("c++"), "avx2", options)) == (0, "avx2")
