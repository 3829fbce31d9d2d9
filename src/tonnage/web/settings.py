"""The `admissionController.*` settings of YuniKorn's ConfigMaps."""

from msgspec import Struct

from tonnage.kube.yunikorn.maps import Merged
from tonnage.kube.yunikorn.names import check_pattern
from tonnage.model.errors import InputError
from tonnage.model.queues import finds
from tonnage.web.review import Requester

ACCESS, _FILTERING = "admissionController.accessControl", "admissionController.filtering"
Patterns = tuple[str, ...]


class Settings(Struct, frozen=True, kw_only=True):
    process_namespaces: Patterns = ()  # Empty: all.
    bypass_namespaces: Patterns = ("^kube-system$",)
    bypass_auth: bool = False
    trust_controllers: bool = True
    # The second is the controller manager where it runs without a service account for each controller.
    system_users: Patterns = ("^system:serviceaccount:kube-system:", "^system:kube-controller-manager$")
    external_users: Patterns = ()
    external_groups: Patterns = ()

    def routes(self, namespace: str) -> bool:
        included = not self.process_namespaces or _any(self.process_namespaces, namespace)
        return included and not _any(self.bypass_namespaces, namespace)

    def is_controller(self, requester: Requester) -> bool:
        return _any(self.system_users, requester.username)

    def trusts(self, requester: Requester) -> bool:
        """Whether it may submit work in another user's name."""
        return (
            (self.trust_controllers and self.is_controller(requester))
            or _any(self.external_users, requester.username)
            or any(_any(self.external_groups, group) for group in requester.groups)
        )


def _any(patterns: Patterns, name: str) -> bool:
    return any(finds(pattern, name) for pattern in patterns)


def read_settings(maps: Merged) -> Settings:
    usual = Settings()
    return Settings(
        process_namespaces=_patterns(maps, f"{_FILTERING}.processNamespaces"),
        bypass_namespaces=_patterns(maps, f"{_FILTERING}.bypassNamespaces", usual.bypass_namespaces),
        bypass_auth=maps.switch(f"{ACCESS}.bypassAuth"),
        trust_controllers=maps.switch(f"{ACCESS}.trustControllers", default=True),
        system_users=_patterns(maps, f"{ACCESS}.systemUsers", usual.system_users),
        external_users=_patterns(maps, f"{ACCESS}.externalUsers"),
        external_groups=_patterns(maps, f"{ACCESS}.externalGroups"),
    )


def _patterns(maps: Merged, key: str, default: Patterns = ()) -> Patterns:
    if key not in maps:
        return default
    patterns = tuple(filter(None, (part.strip() for part in maps.text(key).split(","))))
    try:
        for pattern in patterns:
            check_pattern(pattern)
    except InputError as error:
        raise error.within(obj=maps.place(key)) from None
    return patterns
