from dataclasses import dataclass, field

from ..nets import Net

NARROW, WIDE, DEPTHWISE = "reprise/narrow", "reprise/wide", "reprise/depthwise"
FLASH_MMA, FLASH_WGMMA = "reprise/flash_mma", "reprise/flash_wgmma"
FLASH_LONG = "reprise/flash_long"
MMA, FMA, FLASH_SPLIT = "reprise/mma", "reprise/fma", "reprise/flash_split"
RECURRENT = "reprise/recurrent"
CUBLASLT, CUDNN = "cublaslt", "cudnn"
HOPPER_ONLY = (NARROW, WIDE, FLASH_WGMMA, FLASH_LONG, f"{RECURRENT}/3", f"{RECURRENT}/8")
LIBRARIES = (CUBLASLT, CUDNN)
# Options that give a Hopper card the plans of others.
OTHER_CARDS = {
    "portable": {"portable": True},
    "for_sm_86": {"plan_for": "sm_86"},
    "for_sm_120": {"plan_for": "sm_120"},
}


@dataclass
class Case:
    """It runs once on the CPU, and on a GPU once for each of `kernels`, which are name prefixes."""

    name: str
    net: Net
    kernels: tuple
    sizes: tuple = ({},)  # the dynamic dimensions of each request
    slack: float = 0.0  # see assert_close
    options: dict = field(default_factory=dict)
    computed_in: object = None  # where that is narrower than the result

    def slack_for(self, kernel):
        # A library rounds its result before the rest of the epilogue, and may round split sums.
        return self.slack + (2 if kernel in LIBRARIES else 0)
