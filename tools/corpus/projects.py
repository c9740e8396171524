"""Ten extensions from PyPI, and how each is installed and tested."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Project:
    name: str
    version: str
    sha256: str
    # The project's own switches.
    switches: dict[str, str] = dataclasses.field(default_factory=dict)
    # Files of its own suite. Those with none are tested by tests/corpus/test_<name>.py.
    tests: tuple[str, ...] = ()
    # How many of those tests run, where there are too many.
    sample: int = 0

    @property
    def module(self) -> str:
        return self.name.replace("-", "_")

    @property
    def folder(self) -> str:
        return f"{self.module}-{self.version}"


# What the projects import, beside what PyTorch and transformers bring.
HELPERS = (
    "einops",
    "jaxtyping",
    "wadler-lindig",
    "setuptools<80",
    "wheel",
    "nerfacc",
    "rich",
    "nvidia-cutlass",
)

PROJECTS = (
    Project(
        "causal-conv1d",
        "1.7.0",
        "3202758494eaa7b597ce1c282dfa188889506bfcb92cad3c407d26736bfcd32b",
        {"CAUSAL_CONV1D_FORCE_BUILD": "TRUE"},
        ("tests/test_causal_conv1d.py",),
        sample=60,
    ),
    Project(
        "mamba-ssm",
        "2.3.2.post1",
        "104cc47e9101e5401a675fa2b784f2952b9b037f3b1dd83b5ac544394e95d028",
        {"MAMBA_FORCE_BUILD": "TRUE"},
    ),
    Project(
        "gsplat",
        "1.5.3",
        "343f080c470e891ba3c697c03bdf0952cb982d1d535fdc24adb23c2cb4fba906",
        tests=("tests/test_rasterization.py", "tests/test_strategy.py"),
        sample=16,
    ),
    Project(
        "torch-scatter",
        "2.1.2",
        "69b3aa435f2424ac6a1bfb6ff702da6eb73b33ca0db38fb26989c74159258e47",
        {"FORCE_CUDA": "1"},
    ),
    Project(
        "torch-cluster",
        "1.6.3",
        "78d5a930a5bbd0d8788df8c6d66addd68d6dd292fe3edb401e3dacba26308152",
        {"FORCE_CUDA": "1"},
    ),
    Project(
        "torchsort", "0.1.10", "416a7dd2ab88332b27e98318d7fb2e0243b9fb6f1fffcf77760d63103d70dd04"
    ),
    Project(
        "mmcv",
        "2.2.0",
        "ac479247e808d8802f89eadf04d4118de86bdfe81361ec5aed0cc1bf731c67c9",
        {"FORCE_CUDA": "1"},
    ),
    Project(
        "optimum-quanto",
        "0.2.7",
        "91b5c2dc8a9100297dc7924a93747fb77ab010784b5e1f6d0208976ba054dade",
        tests=(
            # Its GEMV writes to shared memory that it never asks for, which fails on an H100.
            "test/library/test_mm.py::test_gemm_fp16_int4[gemm-256-256]",
            "test/library/test_mm.py::test_gemm_fp16_int4[gemm-512-256]",
            "test/library/test_mm.py::test_fp8_marlin",
            "test/library/test_mm.py::test_gemm_marlin_fp16_int4",
            "test/library/test_unpack.py",
        ),
    ),
    Project(
        "deepspeed",
        "0.19.6",
        "31593acffbe4794c74446094122b1bc29d8c73a137e37aff899ca4a6480df2d8",
        {"OPFORGE_PATCH": "1"},
    ),
    Project(
        "flash-attn",
        "2.8.3.post2",
        "d0f9f0b08a986cdeadbffcf5ec8b3a8f514366c68ad1853d3ab061bc83cc340b",
        {"FLASH_ATTENTION_FORCE_BUILD": "TRUE"},
        ("tests/test_flash_attn.py",),
        sample=40,
    ),
)
