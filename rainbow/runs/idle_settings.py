"""Which of the settings that a user typed cannot act."""

from rainbow.runs.fitting import inherited_settings
from rainbow.runs.folder import RunFolder
from rainbow.runs.request import Request
from rainbow.settings.idle import why_idle
from rainbow.settings.layers import is_whole, merge
from rainbow.settings.needs import Task
from rainbow.settings.resolve import off_preset, to_config

_BASIS = ("preset", "preset_version", "preset_kind", "game", "env")


def typed_settings(request: Request) -> dict[str, int]:
    """Those that the command moves off the preset's values, each with the last layer that gives it."""
    last = {name: index for index, layer in enumerate(request.layers) for name in layer}
    chosen = off_preset(request.config) & last.keys()
    return {name: last[name] for name in sorted(chosen) if not is_whole(request.layers[last[name]])}


def idle_settings(request: Request, task: Task) -> dict[str, str]:
    """Each with the reason. A later layer, such as an ablation, may switch off what an earlier one tunes."""
    config, folder, reasons = request.config, RunFolder(request.run_dir), {}
    for name, index in typed_settings(request).items():
        if not (reason := why_idle(name, config, task)):
            continue
        as_typed = config
        if request.layers[index + 1 :]:
            layers = *request.layers[: index + 1], {each: getattr(config, each) for each in _BASIS}
            as_typed = to_config(inherited_settings(merge(*layers)), *layers)
        is_stored = folder.has_begun() and getattr(folder.read_config(), name) == getattr(config, name)
        if why_idle(name, as_typed, task) and not is_stored:
            reasons[name] = reason
    return reasons
