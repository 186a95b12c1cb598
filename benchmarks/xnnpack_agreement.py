"""Real XNNPACK programs on the reference runtime, against the real runtime's outputs."""

from benchmarks import workloads
from etscope.inspector.numerics.metrics import snr_db
from etscope.runtime import load
from tests import oracle

if __name__ == "__main__":
    for name in ("resnet", "minilm", "gpt2", "resnet_int8", "minilm_int8"):
        folder, inputs = workloads.exported(name), workloads.inputs_of(name)
        ((theirs,),) = oracle.run(folder, [("forward", inputs)], trace=None)
        (ours,) = load(folder / "model.pte").load_method().execute(inputs)
        print(
            f"{name}: largest error {(ours - theirs).abs().max() / (theirs.max() - theirs.min()):.1e} "
            f"of the range; {snr_db(ours, theirs):.1f} dB"
        )
