"""The GPU and the compiler that a run used."""

from dataclasses import dataclass, field

LOGGED_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "CIQ_SEARCH_SPACES_DIR",
    "CIQ_SEARCH_SPACES_REPO",
    "CIQ_SS_TAG_PREFIX",
    "FLASHINFER_EXTRA_CUDAFLAGS",
    "HELION_SKIP_CACHE",
    "PTXAS_OPTIONS",
    "TRITON_ALWAYS_COMPILE",
    "TRITON_CACHE_DIR",
)


@dataclass(frozen=True)
class Machine:
    """The hardware, toolchain and environment of a run."""

    platform: str = ""
    gpu: str = ""
    gpu_uuid: str = ""
    architecture: int = 0  # 90 for sm_90
    driver: str = ""
    clocks_locked: bool = False
    ptxas_path: str = ""  # the ptxas that applies the ACFs
    ptxas_version: str = ""
    ptxas_release: str = ""
    baseline_ptxas_versions: tuple[str, ...] = ()  # as the baseline's cubins record them
    nvcc_path: str = ""
    nvcc_version: str = ""
    framework: str = ""
    preloaded: tuple[str, ...] = ()  # the modules that the fork server imported
    variables: dict[str, str] = field(default_factory=dict)

    @property
    def acf_platform(self) -> Platform:
        """The platform for which an ACF that passes on this machine is valid."""
        return Platform(self.gpu, self.ptxas_release)


@dataclass(frozen=True)
class Platform:
    """The GPU name and compiler release for which an ACF is valid. Empty where unknown."""

    gpu: str
    compiler: str
