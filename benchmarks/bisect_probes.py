"""`bisect` on real models: on healthy targets, and on QEMU's SME, which version 7.2 computes wrongly in int8."""

import time

import etscope
from benchmarks import workloads

MODELS = ("resnet", "resnet_int8", "minilm", "minilm_int8")
TARGETS = (None, "qemu:cortex-a76", "qemu:max")


def main():
    for name in MODELS:
        for device in TARGETS if name.endswith("int8") else TARGETS[:2]:
            folder, start = workloads.exported(name), time.perf_counter()
            table = etscope.bisect(folder, inputs=workloads.inputs_of(name), device=device)
            found, whole = table.attrs, table.iloc[0]
            layers = ", ".join(str(fault["module"]) for fault in found["faults"])
            print(
                f"{name} on {device or 'this computer'}: {found['verdict']} after {found['probes']} probes, in "
                f"{time.perf_counter() - start:.0f} s; {whole['snr_db']:.0f} dB, where {whole['threshold_db']:.0f} "
                f"is the limit. {layers}",
                flush=True,
            )


if __name__ == "__main__":
    main()
