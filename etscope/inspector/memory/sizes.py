"""What the tables of memory share."""

from etscope.errors import UsageError
from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.attribution.profile import Profile
from etscope.support.caller import hint

# More than any machine has, so only a damaged file claims it; and little enough for a 64-bit column.
MAX_BYTES = 1 << 56


def chosen_models(profile: Profile, method: str | None) -> list[MethodModel]:
    """Return the program's methods, or only the one that is named."""
    profile.capture.require_unchanged()
    program = profile.capture.require_program("memory")
    if method is None:
        return list(profile.models.values())
    if method not in profile.models:
        raise UsageError(program.name, f"there is no method {method}", f"Its methods: {', '.join(profile.models)}.")
    return [profile.models[method]]


def record_notes(profile: Profile) -> list[str]:
    if profile.capture.record:
        return []
    with_option = hint(" ({etrecord})")
    return [f"No ETRecord: with one{with_option}, rows get their module."]


def delegate_notes(models: list[MethodModel]) -> list[str]:
    backends = sorted({delegate.backend for model in models if model.method for delegate in model.method.delegates})
    if not backends:
        return []
    return [
        f"The plan ends at each delegate's boundary: {', '.join(backends)} allocates its inner tensors, "
        "its workspace and any repacked copy of its weights out of sight."
    ]
