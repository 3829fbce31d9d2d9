"""The controllers that find when a NodePool's node must go, whatever it costs."""

from tonnage.control.buyer import Buyer
from tonnage.control.hub import Hub
from tonnage.control.lifecycle import Lifecycle
from tonnage.control.provisioner import Provisioner
from tonnage.control.supply import Supply
from tonnage.control.upkeep.drift import DriftMarker
from tonnage.control.upkeep.repair import Repairer
from tonnage.control.upkeep.spot import SpotWatch
from tonnage.control.upkeep.static import StaticKeeper
from tonnage.ports import Cloud


class Upkeep:
    def __init__(
        self,
        hub: Hub,
        cloud: Cloud,
        supply: Supply,
        buyer: Buyer,
        provisioner: Provisioner,
        lifecycle: Lifecycle,
    ) -> None:
        spot = SpotWatch(hub, cloud, provisioner, lifecycle)
        self.parts = {
            "mark drift": DriftMarker(hub, cloud, supply).run,
            "expire and repair": Repairer(hub, lifecycle).run,
            "spot notices": spot.notices.run,
            "spot losses": spot.poll,
            "spot offerings": spot.review_unavailable,
            "static pools": StaticKeeper(hub, supply, buyer).run,
        }
