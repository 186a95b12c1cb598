"""Real XNNPACK programs on the reference runtime, against the real runtime's outputs."""

from benchmarks import workloads
from etscope.accuracy.measure import snr_db
from etscope.runtime import load
from tests import oracle

if __name__ == "__main__":
    for name in ("resnet", "minilm", "gpt2", "resnet_int8", "minilm_int8"):
        folder = workloads.exported(name)
        inputs = workloads.inputs_of(name)
        (outputs,) = oracle.run(folder, [("forward", inputs)], trace=None)
        (theirs,) = outputs
        (ours,) = load(folder / "model.pte").load_method().execute(inputs)
        error = (ours - theirs).abs().max() / (theirs.max() - theirs.min())
        print(f"{name}: largest error {error:.1e} of the range; {snr_db(ours, theirs):.1f} dB")
