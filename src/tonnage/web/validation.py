"""The answer to a new or changed queue ConfigMap: would the two maps, merged, be loaded?"""

from tonnage.kube.yunikorn.maps import CONFIGS, DEFAULTS, ConfigData, Merged, config_data, read_maps
from tonnage.model.errors import InputError
from tonnage.web.review import Answer, Request
from tonnage.web.settings import read_settings

PARTNERS = {CONFIGS: DEFAULTS, DEFAULTS: CONFIGS}


def validate(request: Request, partner: ConfigData | None) -> Answer:
    """Validates a queue ConfigMap merged with `partner`, the other of the two maps."""
    try:
        new = config_data(request.object)
        old = None if request.old_object is None else config_data(request.old_object)
    except InputError as error:
        return Answer(denial=str(error))
    if new == old:
        return Answer()
    fault, warnings = _judge(request.name, new, partner)
    if fault is None:
        return Answer(warnings=tuple(warnings))
    # With a fault in each map, neither could be mended otherwise.
    is_partners = fault.obj.startswith(f"ConfigMap/{PARTNERS[request.name]}")
    if is_partners and not _judge(request.name, new, None)[0] and _judge(request.name, old, partner)[0]:
        return Answer(warnings=(f"the queues are still refused: {fault}",))
    return Answer(denial=str(fault))


def _judge(
    name: str, own: ConfigData | None, partner: ConfigData | None
) -> tuple[InputError | None, list[str]]:
    defaults, configs = (own, partner) if name == DEFAULTS else (partner, own)
    try:
        read_settings(Merged(defaults, configs))
        return None, read_maps(defaults, configs)[1]
    except InputError as error:
        return error, []
