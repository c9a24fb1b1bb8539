"""AWS Neuron: Inferentia and Trainium."""

from envdoctor.sdk.manifest import Library, Pack, Package, ReleaseTraits, Vendor, When

AMAZON = 0x1D0F
INDEX = "https://pip.repos.neuron.amazonaws.com"
DISTRIBUTIONS = ("torch-neuronx", "torch-neuron", "neuronx-cc", "neuron-cc", "libneuronxla")

PACK = Pack(
    "neuron",
    __name__,
    when=When(packages=DISTRIBUTIONS, pci_vendors=(AMAZON,), paths=("/sys/module/neuron", "/dev/neuron[0-9]*")),
    vendor=Vendor("aws", "AWS", r"(?:inf|trn)\d", package="torch-neuronx", shared_pci_id=AMAZON),
    packages=(
        Package(
            "torch-neuronx",
            binaries=r"(lib)?torch_?neuron|libneuronxla",
            mismatch="neuron-version-mismatch",
            index_url=INDEX,
            releases=ReleaseTraits(
                application=True,
                note="torch-neuronx up to 2.9 is the XLA stack, and later ones the native beta, for Trn2 and Trn3 "
                "only; Inf1 takes the archived torch-neuron instead",
            ),
            source="https://github.com/aws-neuron/aws-neuron-sdk",
        ),
        *(Package(name, index_url=INDEX) for name in (*DISTRIBUTIONS[1:], "neuronx-distributed", "nki")),
    ),
    libraries=(
        Library(
            "Neuron runtime",
            r"n(rt|ccom)",
            r"_?nrt_|NRT_",
            mismatch="neuron-version-mismatch",
            system_package="aws-neuronx-runtime-lib and aws-neuronx-collectives",
        ),
    ),
    stack=r"aws-neuronx?-[a-z-]+",
    starts_a_runtime=r"(.*-)?(lib)?neuron(x|xla)?(-.*)?",
    family=r"\w{0,15}[-_]?neuron[\w-]{0,30}",
    mismatch="neuron-version-mismatch",
    variables=r"NEURON_(RT_(VISIBLE|NUM)_CORES|LOGICAL_NC_CONFIG|PLATFORM_TARGET_OVERRIDE)",
    public_words=r"neuronx? | torchneuron[a-z]? | nrt | nccom",
    public_hosts=r"\w+\.repos\.neuron\.amazonaws\.com | awsdocs-neuron\.readthedocs-hosted\.com",
    public_owners="aws-neuron",
    long_versions=".*neuron.*",
)
